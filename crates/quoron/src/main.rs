fn main() -> std::process::ExitCode {
    quoron::cli::main()
}
