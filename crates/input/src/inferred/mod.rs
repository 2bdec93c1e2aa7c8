//! Infers settings and node groups that the input does not state.

mod groups;
mod pools;
mod settings;
mod tolerations;

use holdfast_model::Object;

use crate::components::Hint;
use crate::components::autoscaler_status::ListedGroup;
use crate::components::command_line::CommandLine;
use crate::{Input, Located, Origin};

/// One copy of a program, or the workload that runs several.
struct ProgramReplica {
    object: Object,
    command_line: CommandLine,
    container: Origin,
}

/// The hints that have been collected from all input files.
#[derive(Default)]
pub(crate) struct Hints {
    replicas: Vec<ProgramReplica>,
    status: Option<Located<Vec<ListedGroup>>>,
}

impl Hints {
    pub(crate) fn add(&mut self, hints: Vec<Hint>, object: &Object, origin: &Origin) {
        for hint in hints {
            match hint {
                Hint::Runs(command_line, path) => {
                    let container = origin.join(path);
                    self.replicas.push(ProgramReplica { object: object.clone(), command_line, container });
                }
                Hint::AutoscalerStatus(groups) => {
                    let status =
                        self.status.get_or_insert(Located { value: Vec::new(), origin: origin.clone() });
                    status.value.retain(|known| groups.iter().all(|group| group.name != known.name));
                    status.value.extend(groups);
                }
            }
        }
    }

    /// Drops the hints that came from a file.
    pub(crate) fn forget(&mut self, file: &str) {
        self.replicas.retain(|replica| replica.container.file() != file);
        self.status.take_if(|status| status.origin.file() == file);
    }

    pub(crate) fn infer(self, input: &mut Input) {
        settings::infer(self.replicas, input);
        tolerations::infer(input);
        groups::infer(self.status.map(|status| status.value), input);
    }
}
