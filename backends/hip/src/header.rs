//! Has a C compiler check `abi.rs` against AMD's header.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::abi::{self, functions};

fn in_c(rust: &str) -> String {
    let rust = rust.replace(char::is_whitespace, "");
    if let Some(target) = rust.strip_prefix("*mut") {
        return in_c(target) + "*";
    }
    if let Some(target) = rust.strip_prefix("*const") {
        return in_c(target) + " const*";
    }
    match &*rust {
        "Attribute" => "hipDeviceAttribute_t",
        "Callback" => "hipStreamCallback_t",
        "CaptureMode" => "hipStreamCaptureMode",
        "CaptureStatus" => "hipStreamCaptureStatus",
        "Code" => "hipError_t",
        "CopyKind" => "hipMemcpyKind",
        "HostNodeParams" => "hipHostNodeParams",
        "NodeType" => "hipGraphNodeType",
        "RawEvent" => "hipEvent_t",
        "RawExec" => "hipGraphExec_t",
        "RawGraph" => "hipGraph_t",
        "RawIpcHandle" => "hipIpcEventHandle_t",
        "RawNode" => "hipGraphNode_t",
        "RawStream" => "hipStream_t",
        "RawUuid" => "hipUUID",
        "c_uint" => "unsigned",
        "c_ulonglong" => "unsigned long long",
        "f32" => "float",
        "u8" => "unsigned char",
        "u64" => "uint64_t",
        "usize" => "size_t",
        other => other.strip_prefix("c_").unwrap(),
    }
    .into()
}

fn has_type(what: &str, arguments: &[&str], out: &str) -> String {
    let arguments = arguments.iter().map(|argument| in_c(argument)).collect::<Vec<_>>().join(", ");
    let arguments = if arguments.is_empty() { "void" } else { &arguments };
    format!("__builtin_types_compatible_p(__typeof__({what}), {} (*)({arguments}))", in_c(out))
}

fn claims() -> Vec<String> {
    macro_rules! signatures {
        ($($_group:ident { $($name:ident($($argument:ty),*) -> $out:ty;)* })*) => {
            vec![$($(has_type(concat!("&", stringify!($name)), &[$(stringify!($argument)),*], stringify!($out))),*),*]
        };
    }
    macro_rules! sizes {
        ($($ty:ident)*) => {
            [$(format!("sizeof({}) == {}", in_c(stringify!($ty)), size_of::<abi::$ty>())),*]
        };
    }
    let mut claims = functions!(signatures);
    claims.push(has_type("hipStreamCallback_t", &["RawStream", "Code", "*mut c_void"], "c_void"));
    claims.extend(
        sizes!(Attribute Callback CaptureMode CaptureStatus Code CopyKind RawEvent RawIpcHandle RawStream),
    );
    claims.extend(sizes!(HostNodeParams NodeType RawExec RawGraph RawNode RawUuid));
    claims.push(has_type("hipHostFn_t", &["*mut c_void"], "c_void"));
    let data = std::mem::offset_of!(abi::HostNodeParams, data);
    claims.push(format!("__builtin_offsetof(hipHostNodeParams, userData) == {data}"));
    claims.extend(abi::CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}u")));
    claims.push(format!("(size_t)hipStreamPerThread == {}", device_sync_driver_api::PER_THREAD));
    claims
}

/// The compiler's complaints, if any claim is false.
fn compile(claims: &[String]) -> Result<(), String> {
    let root = std::env::var("ROCM_PATH").unwrap_or("/opt/rocm".into());
    let mut compiler = Command::new("cc")
        .args([
            "-fsyntax-only",
            "-D__HIP_PLATFORM_AMD__",
            "-I",
            &format!("{root}/include"),
            "-xc",
            "-",
        ])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = compiler.stdin.take().unwrap();
    writeln!(source, "#include <stdbool.h>\n#include <hip/hip_runtime_api.h>").unwrap();
    for claim in claims {
        writeln!(source, "_Static_assert({claim}, {claim:?});").unwrap();
    }
    drop(source);
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
#[ignore = "needs AMD's header; `cargo xtask hip` runs it"]
fn constants_sizes_and_signatures_match_amds_header() {
    compile(&claims()).unwrap_or_else(|complaints| panic!("{complaints}"));
    let swapped = has_type("&hipEventRecord", &["RawStream", "RawEvent"], "Code");
    assert!(compile(&[swapped]).unwrap_err().contains("static assertion failed"));
}
