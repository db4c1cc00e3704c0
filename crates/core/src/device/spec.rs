//! Device names, as text.

use std::fmt;
use std::str::FromStr;

use super::{Error, Result, excerpt};
use crate::values::DeviceUuid;

const MAX_NAME_LEN: usize = 32;

/// A parsed device name: `auto`, `gpu`, a backend's name, or either of the last two with `:INDEX`
/// or with a [UUID](DeviceUuid), as in `cuda:GPU-5f1c0e2a-7b3d-4c8e-9a61-0d2f4b6c8e1a`. A MIG
/// instance's may begin with `MIG-`.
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
    uuid: Option<DeviceUuid>,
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

    /// The UUID, if one was written in place of an index.
    pub fn uuid(&self) -> Option<DeviceUuid> {
        self.uuid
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

/// `None` if the text does not begin as a UUID does.
fn parse_uuid(text: &str) -> Result<Option<DeviceUuid>, &'static str> {
    let is_prefix = |start: &str| ["GPU", "MIG"].iter().any(|it| start.eq_ignore_ascii_case(it));
    match text.split_once('-').filter(|(start, _)| is_prefix(start)) {
        None => Ok(None),
        Some(_) if text.contains(',') => Err("it lists several devices, and one is needed"),
        Some((_, digits)) => DeviceUuid::from_digits(digits).map(Some).ok_or(
            "a UUID is written in full, with hexadecimal digits in groups of 8-4-4-4-12, \
             or 16 of them for AMD",
        ),
    }
}

fn parse(text: &str) -> Result<DeviceSpec, &'static str> {
    let Some((name, digits)) = text.split_once(':') else {
        return Ok(DeviceSpec { text: clean_name(text)?.into(), index: None, uuid: None });
    };
    let name = clean_name(name)?;
    if let Some(uuid) = parse_uuid(digits)? {
        if name == "auto" {
            return Err("auto takes no UUID");
        }
        let text = format!("{name}:{uuid}").into();
        return Ok(DeviceSpec { text, index: None, uuid: Some(uuid) });
    }
    let index = parse_index(digits)?;
    if name == "auto" {
        return Err("auto takes no index");
    }
    Ok(DeviceSpec { text: format!("{name}:{index}").into(), index: Some(index), uuid: None })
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
        Self { text: "auto".into(), index: None, uuid: None }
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
    fn a_uuid_is_read_in_either_letter_case() {
        for clean in ["cuda:GPU-001c0e2a-7b3d-4c8e-9a61-0d2f4b6c8e1a", "hip:GPU-4b2c1a9f8d3e6f7a"] {
            for text in [clean.to_uppercase(), clean.to_lowercase(), clean.replace("GPU", "MIG")] {
                let spec: DeviceSpec = text.parse().unwrap();
                assert_eq!((spec.as_ref(), spec.index()), (clean, None));
                assert_eq!(format!("{}:{}", spec.name(), spec.uuid().unwrap()), clean);
            }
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
            ("auto:GPU-4b2c1a9f8d3e6f7a", "takes no UUID"),
            ("cuda:GPU-", "in full"),
            ("cuda:GPU-5f1c0e2a", "in full"),
            ("cuda:GPU-+f1c0e2a-7b3d-4c8e-9a61-0d2f4b6c8e1a", "in full"),
            ("cuda:GPU-5f1c0e2a7-b3d-4c8e-9a61-0d2f4b6c8e1a", "in full"),
            ("cuda:GPU-éééééééé", "in full"),
            ("hip:GPU-4b2c1a9f8d3e6f7a,GPU-4b2c1a9f8d3e6f7b", "several"),
        ] {
            assert!(parse(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
