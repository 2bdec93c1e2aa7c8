//! What can be asked, as it is typed.

use std::fmt;
use std::num::NonZero;
use std::str::FromStr;

use holdfast_input::Input;
use holdfast_model::custom::{CustomKind, Shape, as_written, deployment_name};
use holdfast_model::text::suggestion;
use holdfast_model::{Kind, Name, Selector};
use holdfast_protocol::Loop;

/// A change whose outcome `whatif` is asked for.
#[derive(Debug)]
pub enum Question {
    /// Cordons all the nodes, and then drains so many at a time.
    Drain {
        places: Vec<Place>,
        parallelism: NonZero<usize>,
    },
    /// The nodes go silent for good.
    Lose(Vec<Place>),
    Apply(Box<Input>),
    /// Without a namespace, the target is in `default` or else in the only namespace that has it.
    Scale {
        target: Scalable,
        namespace: Option<Name>,
        replicas: u32,
    },
    /// `None` for all the loops.
    Restart(Option<Loop>),
}

/// One node or several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Node(Name),
    Zone(Name),
    /// The selector, as it was typed and as it is understood.
    Labelled(String, Selector),
}

impl Place {
    pub fn labelled(text: &str) -> Result<Self, String> {
        Ok(Self::Labelled(text.to_owned(), text.parse::<Selector>().map_err(|error| error.to_string())?))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node/{name}"),
            Self::Zone(name) => write!(f, "zone/{name}"),
            Self::Labelled(text, _) => write!(f, "-l {text}"),
        }
    }
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected NAME, node/NAME or zone/NAME";
        match text.split_once('/').unwrap_or(("node", text)) {
            (_, "") => Err(EXPECTED.to_owned()),
            ("zone" | "zones", name) => Ok(Self::Zone(name.into())),
            (kind, name) if Kind::spelled(kind) == Some(Kind::Node) => Ok(Self::Node(name.into())),
            (kind, _) => Err(format!("{EXPECTED}{}", suggestion(kind, ["node", "zone"]))),
        }
    }
}

/// A workload or a node group that a question scales.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scalable {
    Workload(Kind, Name),
    Group(Name),
}

impl fmt::Display for Scalable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workload(kind, name) => {
                let (kind, name) = as_written(*kind, name);
                write!(f, "{}/{name}", kind.to_lowercase())
            }
            Self::Group(name) => write!(f, "nodegroup/{name}"),
        }
    }
}

impl FromStr for Scalable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const KINDS: [&str; 5] =
            ["deployment", "statefulset", "replicaset", "replicationcontroller", "nodegroup"];
        let (word, name) = (text.split_once('/').filter(|(_, name)| !name.is_empty()))
            .ok_or("expected kind/name, such as deployment/web")?;
        let is_scalable = |kind: Kind| KINDS.iter().any(|known| known.eq_ignore_ascii_case(kind.name()));
        let is_group = word.trim_end_matches('s').eq_ignore_ascii_case("nodegroup");
        match Kind::spelled(word) {
            Some(kind) if is_scalable(kind) => Ok(Self::Workload(kind, name.into())),
            None if let Some(custom) =
                CustomKind::spelled(word).filter(|custom| custom.shape == Shape::Template) =>
            {
                Ok(Self::Workload(Kind::Deployment, deployment_name(custom.name, name)))
            }
            None if is_group => Ok(Self::Group(name.into())),
            Some(_) => Err(format!("expected one of {}", KINDS.join(", "))),
            None => Err(format!("expected one of {}{}", KINDS.join(", "), suggestion(word, KINDS))),
        }
    }
}
