//! The result of a comparison, whether of members, of revisions or of files with the host.

use std::time::Duration;

use confed_manifest::to_yaml;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::content_diff::ContentDiff;

const CONTEXT_LINES: usize = 3;
/// After this long a diff is still right, but no longer the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// All that a comparison found.
#[derive(Default, Serialize, Deserialize)]
pub struct Diff {
    /// A Propagation itself if it differs, and then the objects, by key.
    pub changes: Vec<Change>,
    /// Remarks that do not count as differences.
    pub notes: Vec<String>,
    /// What could not be compared, so that there may be more differences.
    pub unknown: Vec<String>,
}

/// One object that differs. A Secret's values are masked, unless they were asked for.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    /// The object. For a copy, also its members and its owner.
    pub object: String,
    /// What becomes of it.
    pub verb: Verb,
    /// For a copy, what holds the change back or is otherwise worth knowing.
    #[serde(skip)]
    pub notes: Vec<String>,
    /// Its earlier content; null if it had none, or if the content plays no part.
    pub before: Value,
    /// Its later content; null likewise.
    pub after: Value,
}

/// What happens to an object that differs.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    /// It is created.
    Create,
    /// It is updated.
    Update,
    /// It cannot be updated, so it is deleted and created anew.
    Replace,
    /// It is someone else's or another Propagation's, and is taken over.
    Adopt,
    /// It is pruned.
    #[serde(skip)]
    Delete,
    /// It is someone else's, and stays so.
    Conflict,
    /// It differs, and confed does not change that.
    Differs,
    /// It is no longer a source. Whether its copies are deleted depends on `prune`.
    #[serde(rename = "Delete")]
    Remove,
}

/// One line of a unified diff, without its sign.
pub enum DiffLine {
    /// The start of a hunk, with the path to it.
    Hunk(String),
    /// A line that both sides have.
    Context(String),
    /// A line that only the earlier side has.
    Removed(String),
    /// A line that only the later side has.
    Added(String),
}

impl Change {
    pub(crate) fn new(verb: Verb, ContentDiff { before, after, .. }: ContentDiff) -> Self {
        Self { object: String::new(), verb, notes: Vec::new(), before, after }
    }

    /// The unified diff of the two sides, as YAML.
    pub fn lines(&self) -> Vec<DiffLine> {
        let yaml = |side: &Value| if side.is_null() { String::new() } else { to_yaml(side) };
        let (before, after) = (yaml(&self.before), yaml(&self.after));
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&before, &after);
        let mut lines = Vec::new();
        for hunk in diff.grouped_ops(CONTEXT_LINES) {
            let start = hunk.first().map_or(0, |step| step.old_range().start);
            if start > 0 {
                lines.push(DiffLine::Hunk(path_to(diff.old_slices(), start)));
            }
            for line in hunk.iter().flat_map(|step| diff.iter_changes(step)) {
                let text = line.value().trim_end_matches('\n').to_owned();
                lines.push(match line.tag() {
                    ChangeTag::Equal => DiffLine::Context(text),
                    ChangeTag::Delete => DiffLine::Removed(text),
                    ChangeTag::Insert => DiffLine::Added(text),
                });
            }
        }
        lines
    }
}

/// The keys of the YAML maps that enclose the line at `position`, as in `spec.template`.
fn path_to(lines: &[&str], position: usize) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
    let mut depth = lines.get(position).map_or(0, |line| indent(line));
    let mut keys = Vec::new();
    for line in lines[..position].iter().rev() {
        let opens = line.trim_end().trim_end_matches(['|', '-', '+', ' ']).strip_suffix(':');
        if let Some(key) = opens.filter(|_| indent(line) < depth) {
            depth = indent(line);
            keys.insert(0, key.trim_start_matches([' ', '-']));
        }
    }
    keys.join(".")
}
