//! Splits input that has different manifests of one object, as a folder with several environments has.

use std::path::Path;

use holdfast_model::{Key, Kind, Map, Object, Set};
use holdfast_protocol::Topic;

use crate::{Input, InputError, Located};

const MAX_ALTERNATIVES: usize = 100;
const JUDGED_APART: &str =
    "given in different manifests; each is judged, beside those nearest to it by file and path";

/// A manifest of an object that has another, different one.
#[derive(Clone, Copy)]
struct Rival<'a> {
    /// Into the input's objects.
    index: usize,
    /// A file is one part, but a new part begins where it repeats an object.
    part: usize,
    file: &'a str,
}

impl Input {
    /// Inputs with one manifest of each object, such that every manifest is in one of them. Most input has only itself.
    pub fn alternatives(mut self) -> Result<Vec<Self>, InputError> {
        let contests = contests(&self.objects);
        if contests.is_empty() {
            return Ok(vec![self]);
        }
        let mut rivals: Vec<Rival<'_>> = contests.iter().flatten().copied().collect();
        rivals.sort_by_key(|rival| rival.index);
        let mut choices: Vec<Set<usize>> = Vec::new();
        for part in rivals.chunk_by(|a, b| a.part == b.part) {
            if choices.iter().any(|choice| part.iter().all(|rival| choice.contains(&rival.index))) {
                continue;
            }
            if choices.len() == MAX_ALTERNATIVES {
                return Err(self.objects[part[0].index].origin.error(format!(
                    "the input has over {MAX_ALTERNATIVES} versions of the same objects; give fewer files at a time"
                )));
            }
            let nearest = |contest: &Vec<Rival<'_>>| {
                contest.iter().max_by_key(|rival| nearness(rival, &part[0])).map(|rival| rival.index)
            };
            choices.push(contests.iter().filter_map(nearest).collect());
        }
        let contested: Set<usize> = rivals.iter().map(|rival| rival.index).collect();
        let names: Vec<_> =
            contests.iter().map(|contest| self.objects[contest[0].index].value.to_string()).collect();
        self.assumptions.push(Topic::Input.assume_of(names, JUDGED_APART));
        let objects = std::mem::take(&mut self.objects);
        let folders_of = |indices: &Set<usize>| -> Set<&Path> {
            indices.iter().map(|at| folder_of(&objects[*at])).collect()
        };
        let all_folders = folders_of(&contested);
        let alternative = |choice: Set<usize>| {
            let chosen_folders = folders_of(&choice);
            // An object that lies nearer to a manifest that was passed over belongs to that environment.
            let belongs = |object: &Located<Object>| {
                let shared = |other: &&Path| {
                    folder_of(object).iter().zip(other.iter()).take_while(|(a, b)| a == b).count()
                };
                let is_of_cluster =
                    !object.value.kind().is_namespaced() || !object.value.meta().uid.is_empty();
                is_of_cluster
                    || chosen_folders.iter().map(shared).max() == all_folders.iter().map(shared).max()
            };
            let kept = objects
                .iter()
                .enumerate()
                .filter(|(at, object)| choice.contains(at) || (!contested.contains(at) && belongs(object)));
            Self { objects: kept.map(|(_, object)| object.clone()).collect(), ..self.clone() }
        };
        Ok(choices.into_iter().map(alternative).collect())
    }
}

fn folder_of(object: &Located<Object>) -> &Path {
    &object.origin.source.folder
}

/// The manifests of each object whose manifests are not all the same.
fn contests(objects: &[Located<Object>]) -> Vec<Vec<Rival<'_>>> {
    let mut by_name: Map<(Kind, &Key), Vec<Rival<'_>>> = Map::default();
    let (mut part, mut last_file) = (0, "");
    let manifests = objects.iter().enumerate().filter(|(_, object)| object.value.meta().uid.is_empty());
    for (index, Located { value, origin }) in manifests {
        let (earlier, file) = (by_name.entry((value.kind(), value.key())).or_default(), origin.file());
        if file != last_file || earlier.last().is_some_and(|rival| rival.part == part) {
            (part, last_file) = (part + 1, file);
        }
        earlier.push(Rival { index, part, file });
    }
    let differ = |rivals: &Vec<Rival<'_>>| {
        rivals.windows(2).any(|pair| objects[pair[0].index].value != objects[pair[1].index].value)
    };
    by_name.into_values().filter(differ).collect()
}

/// The files of one environment share a folder or a prefix, or else a suffix.
fn nearness(a: &Rival<'_>, b: &Rival<'_>) -> (bool, usize, usize) {
    let is_same = |(a, b): &(u8, u8)| a == b;
    let prefix = a.file.bytes().zip(b.file.bytes()).take_while(is_same).count();
    let suffix = a.file.bytes().rev().zip(b.file.bytes().rev()).take_while(is_same).count();
    (a.part == b.part, prefix, suffix)
}
