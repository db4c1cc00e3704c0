//! Gives the library the driver's name, so that once it is loaded, a search for the driver finds it.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so");
        // Its HIP face calls its CUDA face, also in a copy from which a test has struck a name.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    }
}
