//! An object's `metadata.uid`.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::Name;

/// An object's `metadata.uid`. Most indexes are by UID, so a real one is kept as a number, which is hashed, compared
/// and copied without a look at other memory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Name", into = "String")]
pub struct Uid(Form);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    /// A mirror pod's is a hash, and a file can have anything.
    Text(Name),
    Uuid(Uuid),
}

impl Uid {
    pub fn is_empty(&self) -> bool {
        matches!(&self.0, Form::Text(text) if text.is_empty())
    }
}

impl Default for Uid {
    fn default() -> Self {
        Self(Form::Text(Name::default()))
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        // Any other spelling must be written back as it came.
        let is_canonical =
            text.len() == Hyphenated::LENGTH && !text.bytes().any(|byte| byte.is_ascii_uppercase());
        let uuid = is_canonical.then(|| Uuid::try_parse(text).ok()).flatten();
        Self(uuid.map_or_else(|| Form::Text(text.into()), Form::Uuid))
    }
}

impl From<Name> for Uid {
    fn from(text: Name) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Uid {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<u128> for Uid {
    fn from(number: u128) -> Self {
        Self(Form::Uuid(Uuid::from_u128(number)))
    }
}

impl From<&Uid> for Name {
    fn from(uid: &Uid) -> Self {
        uid.to_string().into()
    }
}

impl From<Uid> for String {
    fn from(uid: Uid) -> Self {
        uid.to_string()
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Text(text) => text.fmt(f),
            Form::Uuid(uuid) => uuid.fmt(f),
        }
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_a_uid_of_its_own_and_is_written_back_as_it_came() {
        let real = "0b6f3c1e-9a4d-4e2b-8c57-d1f0a2b3c4e5";
        let texts = [real, &real.to_uppercase(), &real.replace('-', ""), &real.replace('4', "x"), "web", ""];
        for (index, text) in texts.into_iter().enumerate() {
            let uid = Uid::from(text);
            assert_eq!((uid.to_string().as_str(), uid.is_empty()), (text, text.is_empty()));
            assert_eq!(texts.iter().position(|other| Uid::from(*other) == uid), Some(index));
        }
        assert_eq!(Uid::from(real), Uid::from(0x0b6f3c1e_9a4d_4e2b_8c57_d1f0a2b3c4e5));
    }
}
