//! Compiles the `.proto` files without a system `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn proto_files(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            proto_files(&path, found)?;
        } else if path.extension().is_some_and(|ending| ending == "proto") {
            found.push(path);
        }
    }
    Ok(())
}

fn compile(folder: &str) -> Result<protox::Compiler, Box<dyn Error>> {
    let mut files = Vec::new();
    proto_files(Path::new(folder), &mut files)?;
    files.sort();
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true).open_files(files)?;
    Ok(compiler)
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=quoron");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut api = compile("quoron/v1")?;
    fs::write(out.join("api.bin"), api.encode_file_descriptor_set())?;
    fs::write(out.join("api-bare.bin"), api.include_source_info(false).encode_file_descriptor_set())?;

    let mut config = prost_build::Config::new();
    // Ordered maps make equal messages encode to equal bytes.
    config.btree_map(["."]).bytes(["."]).enable_type_names();
    // Rarely set or large, in messages that are held by the million.
    config.boxed(".quoron.v1.Task.status");
    config.boxed(".quoron.v1.Step.http");
    for field in ["last_run", "counts", "open_drop", "day", "graph", "watch", "last_outcome"] {
        config.boxed(format!(".quoron.internal.v1.TaskState.{field}"));
    }
    config.boxed(".quoron.agent.v1.AttachResponse.message.assignment");
    config.boxed(".quoron.agent.v1.AttachRequest.message.report");
    config.boxed(".quoron.agent.v1.AttachRequest.message.hello");
    tonic_prost_build::configure().compile_fds_with_config(compile("quoron")?.file_descriptor_set(), config)?;
    Ok(())
}
