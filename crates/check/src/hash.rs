//! Hash tables for the library's own ids and source lines, which every observation looks up.
//!
//! No key comes from outside the program, so a plain multiplication is enough. The default hasher
//! is much of the cost of an unoptimized test.

use std::hash::{BuildHasherDefault, Hasher};

pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, BuildHasherDefault<IdHasher>>;
pub(crate) type HashSet<K> = std::collections::HashSet<K, BuildHasherDefault<IdHasher>>;

#[derive(Default)]
pub(crate) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn finish(&self) -> u64 {
        // The table picks a place by the low bits, and a product's high bits are the mixed ones.
        self.0 ^ (self.0 >> 32)
    }

    /// Text is the name of a file or a type, beside a number that tells keys apart.
    fn write(&mut self, bytes: &[u8]) {
        self.write_usize(bytes.len());
    }

    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.finish() ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }
}
