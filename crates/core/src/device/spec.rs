//! Device names, as text.

use std::fmt;
use std::str::FromStr;

use super::{Error, Result, excerpt};

const MAX_NAME_LEN: usize = 32;

/// A parsed device name: `auto`, `gpu`, a backend's name, or either of the last two with `:INDEX`.
///
/// Parsing checks syntax only and starts no driver, so it is safe before a fork and suits clap and
/// serde. Case and surrounding white space are ignored, and `rocm` means `hip`.
///
/// ```
/// # use device_sync_core::DeviceSpec;
/// let spec: DeviceSpec = " CUDA:1\n".parse()?;
/// assert_eq!((spec.name(), spec.index()), ("cuda", Some(1)));
/// assert!("cuda:-1".parse::<DeviceSpec>().is_err());
/// # Ok::<(), device_sync_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct DeviceSpec {
    /// The clean form, which parses back to the same value.
    text: Box<str>,
    index: Option<usize>,
}

impl DeviceSpec {
    /// The part before the colon, in lower case.
    pub fn name(&self) -> &str {
        self.text.split_once(':').map_or(&self.text, |(name, _)| name)
    }

    /// The index, if one was written.
    pub fn index(&self) -> Option<usize> {
        self.index
    }
}

/// The clean form of a backend's name, or what is wrong with it.
pub(crate) fn clean_name(name: &str) -> Result<String, &'static str> {
    if name.is_empty() {
        Err("the name is empty")
    } else if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    {
        Err("a name is a letter followed by letters, digits, '-' or '_'")
    } else if name.len() > MAX_NAME_LEN {
        Err("a name has at most 32 characters")
    } else if name.eq_ignore_ascii_case("rocm") {
        Ok("hip".into())
    } else {
        Ok(name.to_ascii_lowercase())
    }
}

fn parse_index(digits: &str) -> Result<usize, &'static str> {
    if digits.is_empty() {
        Err("the index after ':' is missing")
    } else if digits.contains(',') {
        Err("it lists several devices, and one is needed")
    } else if !digits.bytes().all(|b| b.is_ascii_digit()) {
        Err("the index must be digits alone, with no sign")
    } else if digits.len() > 1 && digits.starts_with('0') {
        Err("the index has a leading zero")
    } else {
        digits.parse::<u32>().map(|index| index as usize).map_err(|_| "the index is too large")
    }
}

fn parse(text: &str) -> Result<DeviceSpec, &'static str> {
    let Some((name, digits)) = text.split_once(':') else {
        return Ok(DeviceSpec { text: clean_name(text)?.into(), index: None });
    };
    let (name, index) = (clean_name(name)?, parse_index(digits)?);
    if name == "auto" {
        return Err("auto takes no index");
    }
    Ok(DeviceSpec { text: format!("{name}:{index}").into(), index: Some(index) })
}

impl FromStr for DeviceSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.trim()).map_err(|problem| Error::InvalidSpec { text: excerpt(text), problem })
    }
}

/// `auto`.
impl Default for DeviceSpec {
    fn default() -> Self {
        Self { text: "auto".into(), index: None }
    }
}

impl AsRef<str> for DeviceSpec {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeviceSpec").field(&self.text).finish()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for DeviceSpec {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for DeviceSpec {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_name_displays_as_text_that_parses_back_to_it() {
        for (text, clean) in
            [(" CUDA:1\r\n", "cuda:1"), ("ROCm", "hip"), ("my-npu_2:0", "my-npu_2:0")]
        {
            let spec: DeviceSpec = text.parse().unwrap();
            assert_eq!((spec.to_string(), clean.parse()), (clean.to_owned(), Ok(spec)));
        }
    }

    #[test]
    fn each_bad_name_has_its_own_reason() {
        for (text, reason) in [
            ("", "empty"),
            ("0", "a letter followed by"),
            (&"x".repeat(MAX_NAME_LEN + 1), "at most 32"),
            ("cuda:", "missing"),
            ("cuda:0,1", "several"),
            ("cuda:+1", "no sign"),
            ("cuda:01", "leading zero"),
            ("cuda:4294967296", "too large"),
            ("auto:0", "takes no index"),
        ] {
            assert!(parse(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
