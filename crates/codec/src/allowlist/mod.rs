//! Allowlists: rules that say which fields of an object are copied. What no rule names is left behind.

pub mod table;

use serde_json::{Map, Value};

/// One entry of an allowlist. Several keys or values in one string are separated by spaces.
pub enum Rule {
    /// These fields, with all that is in them.
    Whole(&'static str),
    /// The fields whose keys begin with this.
    Prefixed(&'static str),
    /// What the rules keep of these fields or, of a list, of each of its items.
    Within(&'static str, &'static [Rule]),
    /// These rules too.
    Also(&'static [Rule]),
    /// These rules too, if the field `type` has one of these values.
    OfType(&'static str, &'static [Rule]),
    /// Adds what is worked out from the original, to what has been kept so far.
    Derived(fn(&Value, &mut Map<String, Value>)),
    /// `args` and `command`, of which only what the caller rebuilds is copied.
    CommandLine,
    /// Fields that Kubernetes has and nothing reads.
    Unread(&'static str),
    /// Unread fields that are not even parsed, outside a pod template.
    Bulky(&'static [&'static str]),
}

/// Gives the `command` to keep of a container.
type Rebuild = fn(&Value) -> Option<Value>;

/// The keys that the rules name, separated by spaces.
pub(crate) fn keys(rules: &[Rule]) -> String {
    let keys = rules.iter().flat_map(|rule| match rule {
        Rule::Whole(keys) | Rule::Within(keys, _) | Rule::Unread(keys) => std::slice::from_ref(keys),
        Rule::Bulky(keys) => keys,
        Rule::CommandLine => &["args", "command"],
        _ => &[],
    });
    keys.copied().collect::<Vec<_>>().join(" ")
}

pub fn keep(rules: &[Rule], original: &Value, command: Rebuild) -> Value {
    match original {
        Value::Array(items) => items.iter().map(|item| keep(rules, item, command)).collect(),
        Value::Object(_) => {
            let mut kept = Map::new();
            copy(rules, original, command, &mut kept);
            kept.into()
        }
        _ => Value::Null,
    }
}

fn copy(rules: &[Rule], original: &Value, command: Rebuild, kept: &mut Map<String, Value>) {
    let named = |keys: &'static str| {
        let fields = keys.split(' ').filter_map(|key| Some((key, original.get(key)?)));
        fields.filter(|(_, value)| !value.is_null())
    };
    for rule in rules {
        match *rule {
            Rule::Whole(keys) => kept.extend(named(keys).map(|(key, value)| (key.into(), value.clone()))),
            Rule::Prefixed(prefix) => {
                let fields = original.as_object().into_iter().flatten();
                let chosen = fields.filter(|(key, _)| key.starts_with(prefix));
                kept.extend(chosen.map(|(key, value)| (key.clone(), value.clone())));
            }
            Rule::Within(keys, rules) => {
                kept.extend(named(keys).map(|(key, value)| (key.into(), keep(rules, value, command))));
            }
            Rule::OfType(types, _) if types.split(' ').all(|name| original["type"] != name) => {}
            Rule::Also(rules) | Rule::OfType(_, rules) => copy(rules, original, command, kept),
            Rule::CommandLine => kept.extend(command(original).map(|words| ("command".into(), words))),
            Rule::Unread(_) | Rule::Bulky(_) => {}
            Rule::Derived(add) => add(original, kept),
        }
    }
}
