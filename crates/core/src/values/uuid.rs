//! A device's UUID, and its text.

use std::fmt;

/// What identifies a device in every process, whichever devices are visible there.
///
/// It displays as `nvidia-smi -L` prints it. AMD's runtime gives sixteen hexadecimal characters in
/// place of the bytes, and such a UUID displays as `rocminfo` prints it.
///
/// ```
/// # use device_sync_core::DeviceUuid;
/// let uuid = DeviceUuid::from_bytes([0xab; 16]);
/// assert_eq!(uuid.to_string(), "GPU-abababab-abab-abab-abab-abababababab");
/// let uuid = DeviceUuid::from_bytes(*b"4b2c1a9f8d3e6f7a");
/// assert_eq!(uuid.to_string(), "GPU-4b2c1a9f8d3e6f7a");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceUuid([u8; 16]);

/// How many digits stand between the hyphens.
const GROUPS: [usize; 5] = [8, 4, 4, 4, 12];

impl DeviceUuid {
    /// The UUID that a driver gives as these bytes.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The driver's bytes.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// Reads what follows `GPU-`, in either letter case.
    pub(crate) fn from_digits(text: &str) -> Option<Self> {
        if !text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit()) {
            return None;
        }
        if text.split('-').map(str::len).eq([16]) {
            return text.to_ascii_lowercase().as_bytes().try_into().ok().map(Self);
        }
        if !text.split('-').map(str::len).eq(GROUPS) {
            return None;
        }
        u128::from_str_radix(&text.replace('-', ""), 16).ok().map(|all| Self(all.to_be_bytes()))
    }
}

impl fmt::Display for DeviceUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            return f.pad(&format!("GPU-{}", self.0.escape_ascii()));
        }
        let digits = format!("{:032x}", u128::from_be_bytes(self.0));
        let (mut text, mut digits) = (String::from("GPU"), digits.chars());
        for length in GROUPS {
            text.push('-');
            text.extend(digits.by_ref().take(length));
        }
        f.pad(&text)
    }
}

impl fmt::Debug for DeviceUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceUuid({self})")
    }
}
