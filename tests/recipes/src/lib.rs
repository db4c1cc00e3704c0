//! The code of docs/neighbours.md. Each module is one of that page's listings, word for word.

#[cfg(feature = "candle")]
pub mod candle;
#[cfg(feature = "ort")]
pub mod ort;
