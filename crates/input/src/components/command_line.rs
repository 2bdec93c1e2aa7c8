//! Tells which program a container runs, and finds the flags of it that are settings.

use holdfast_codec::field::Segment;
use holdfast_model::Name;
use holdfast_protocol::Settings;
use holdfast_protocol::settings::boolean;
use serde_json::Value;

use super::program::{DRY_RUN, Program};

const CONTROLLERS: &str = "controllers";
const SHELLS: [&str; 4] = ["sh", "bash", "ash", "dash"];
/// Programs that start the one that is named among their arguments.
const LAUNCHERS: [&str; 7] =
    ["exec", "env", "go-runner", "hyperkube", "tini", "dumb-init", "watch-termination"];

/// The stock program that a container runs, with its flags.
pub(crate) struct CommandLine {
    pub(crate) program: Program,
    /// Only those that [`Program::takes`], in order.
    pub(crate) flags: Vec<Flag>,
    /// The items of `--controllers`, which is no setting.
    pub(crate) controllers: Vec<Name>,
}

/// One flag of a command line, and where it is written.
pub(crate) struct Flag {
    pub(crate) name: Name,
    pub(crate) value: Name,
    /// The path to the flag, relative to its container.
    pub(crate) path: [Segment; 2],
}

/// One argument of a command line.
#[derive(Clone)]
struct Word {
    text: String,
    /// `command` or `args`, and the place in that list.
    place: (&'static str, usize),
}

impl Word {
    fn file_name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    fn is_flag(&self) -> bool {
        self.text.starts_with('-') && self.text.parse::<f64>().is_err()
    }
}

impl CommandLine {
    pub(crate) fn of(container: &Value) -> Option<Self> {
        let in_image = container["image"].as_str().and_then(Program::in_image);
        let words: Vec<Word> = words_of(container, "command").chain(words_of(container, "args")).collect();
        let named = match script(&words) {
            Some(script) => commands(script).iter().find_map(|command| Self::from_command(command, in_image)),
            None => Self::from_command(&words, in_image),
        };
        let runs_entrypoint = container["command"].as_array().is_none_or(Vec::is_empty);
        named.or_else(|| if runs_entrypoint { Some(Self::new(in_image?, &words)) } else { None })
    }

    pub(crate) fn last(&self, name: &str) -> Option<&Name> {
        self.flags.iter().rfind(|flag| flag.name == name).map(|flag| &flag.value)
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.last(DRY_RUN).is_some_and(|value| boolean(value) == Ok(true))
    }

    /// A program that is only mentioned, as in `kubectl logs deploy/cluster-autoscaler`, is not run.
    fn from_command(command: &[Word], in_image: Option<Program>) -> Option<Self> {
        let precedes =
            |word: &Word| word.is_flag() || word.text.contains('=') || LAUNCHERS.contains(&word.file_name());
        let start = command.iter().position(|word| !precedes(word))?;
        let file = command[start].file_name();
        // The vertical autoscaler's files are called just `recommender` and `updater`.
        let is_its_file = |program: &Program| program.name().strip_prefix("vpa-") == Some(file);
        let program = file.parse().ok().or(in_image.filter(is_its_file))?;
        Some(Self::new(program, &command[start + 1..]))
    }

    fn new(program: Program, arguments: &[Word]) -> Self {
        let flag = |(index, word): (usize, &Word)| {
            let text = word.text.strip_prefix('-')?.trim_start_matches('-');
            let (name, value) = text.split_once('=').unzip();
            let name = name.unwrap_or(text).replace('_', "-");
            (program.takes(&name) || name == CONTROLLERS).then_some(())?;
            let next = || arguments.get(index + 1).filter(|next| !next.is_flag() && !is_switch(&name));
            let value = value.or_else(|| Some(&next()?.text)).unwrap_or("true").into();
            let path = [Segment::Key(word.place.0.to_owned()), Segment::Index(word.place.1)];
            Some(Flag { name: name.into(), value, path })
        };
        let (lists, flags): (Vec<Flag>, _) =
            arguments.iter().enumerate().filter_map(flag).partition(|flag| flag.name == CONTROLLERS);
        let controllers = lists.iter().flat_map(|list| list.value.split(',')).map(Name::from).collect();
        Self { program, flags, controllers }
    }
}

/// Go's parsers never give such a flag the word that follows it.
fn is_switch(name: &str) -> bool {
    let takes = |value| Settings::default().set(name, value).is_ok();
    takes("true") && !takes("other")
}

fn words_of(container: &Value, list: &'static str) -> impl Iterator<Item = Word> {
    container[list].as_array().into_iter().flatten().enumerate().map(move |(index, item)| Word {
        text: item.as_str().map_or_else(|| item.to_string(), str::to_owned),
        place: (list, index),
    })
}

/// What follows `sh -c` or `bash -ec`.
fn script(words: &[Word]) -> Option<&Word> {
    let shell = words.iter().position(|word| SHELLS.contains(&word.file_name()))?;
    let is_c = |word: &Word| word.is_flag() && !word.text.starts_with("--") && word.text.contains('c');
    words[shell..].iter().skip_while(|word| !is_c(word)).find(|word| !word.is_flag())
}

/// The simple commands of a script, as far as they can be told without running it.
fn commands(script: &Word) -> Vec<Vec<Word>> {
    let mut commands = Vec::new();
    for line in script.text.replace("\\\n", " ").lines() {
        let mut command = Vec::new();
        for text in shlex::Shlex::new(line) {
            let bare = text.trim_end_matches([';', '&', '|']);
            command.extend((!bare.is_empty()).then(|| Word { text: bare.to_owned(), place: script.place }));
            if bare != text {
                commands.push(std::mem::take(&mut command));
            }
        }
        commands.push(command);
    }
    commands
}
