fn main() -> std::process::ExitCode {
    quoron::watchdog_hook();
    quoron::cli::main()
}
