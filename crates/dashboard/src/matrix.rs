//! Chooses and orders the rows and columns of the fleet page.

use std::{cmp::Reverse, collections::HashMap};

use confed_api::Selector;

use crate::{
    route::Filter,
    snapshot::{Member, Propagation, Snapshot, Unlisted},
    tone::{Tone, member_state},
};

/// The value of the namespace filter that stands for the ClusterPropagations.
pub(crate) const CLUSTER_SCOPE: &str = "(cluster)";

pub(crate) struct Matrix<'a> {
    /// The Propagations that the filter lets through, worst first.
    pub(crate) rows: Vec<(Tone, &'a Propagation)>,
    /// The members likewise.
    pub(crate) columns: Vec<Column<'a>>,
}

pub(crate) struct Column<'a> {
    pub(crate) name: &'a str,
    /// `None` if only the statuses tell of it.
    pub(crate) member: Option<&'a Member>,
    /// The worst tone of the member and its cells.
    pub(crate) tone: Tone,
    /// How many of its cells are not well.
    pub(crate) troubles: usize,
    /// In how many more its state is not known.
    pub(crate) unknown: usize,
    is_reached: bool,
    /// How many of its troubles are in statuses that say nothing of the members that they leave out.
    in_incomplete: usize,
}

impl<'a> Column<'a> {
    fn new(name: &'a str, member: Option<&'a Member>) -> Self {
        let tone = member.map_or(Tone::Good, |member| member_state(&member.row).0);
        Self { name, member, tone, troubles: 0, unknown: 0, is_reached: false, in_incomplete: 0 }
    }

    /// Whether the member and all its cells are known to be well.
    pub(crate) fn is_well(&self) -> bool {
        self.tone.is_well() && self.unknown == 0
    }
}

impl<'a> Matrix<'a> {
    /// Fails, with a message for the reader, on a filter that cannot be applied.
    pub(crate) fn new(snapshot: &'a Snapshot, filter: &Filter) -> Result<Self, String> {
        let (labels, member_labels) = (selector(&filter.labels)?, selector(&filter.members)?);
        let narrows_members = !filter.members.is_empty();
        if narrows_members && snapshot.members.is_none() {
            return Err("you may not list the members, so their labels are not known".into());
        }
        let mut by_name: HashMap<_, _> = (snapshot.members.iter().flatten())
            .filter(|it| member_labels.matches(&it.row.labels))
            .map(|it| (it.row.name.as_str(), Column::new(&it.row.name, Some(it))))
            .collect();
        let (mut rows, mut any_capped, mut incomplete) = (Vec::new(), false, 0);
        for propagation in &snapshot.propagations {
            let (owner, row) = (&propagation.owner, &propagation.row);
            let namespace = owner.namespace().unwrap_or(CLUSTER_SCOPE);
            if !(filter.namespace.is_empty() || filter.namespace == namespace)
                || !owner.to_string().contains(&filter.search)
                || !labels.matches(&propagation.labels)
            {
                continue;
            }
            let is_incomplete = propagation.unlisted == Unlisted::NotKnown;
            let has_unlisted = propagation.unlisted != Unlisted::NotPlaced;
            let mut may_reach = !narrows_members || (has_unlisted && !by_name.is_empty());
            let listed = row.status.members.iter().map(|it| (it.name.as_str(), Tone::Good));
            let troubles = propagation.troubles.iter().map(|(name, tone)| (name.as_str(), *tone));
            for (name, tone) in listed.chain(troubles) {
                let column = match by_name.get_mut(name) {
                    Some(column) => column,
                    None if narrows_members => continue,
                    None => by_name.entry(name).or_insert(Column::new(name, None)),
                };
                (column.is_reached, may_reach) = (true, true);
                if !tone.is_well() {
                    column.tone = column.tone.min(tone);
                    column.troubles += 1;
                    column.in_incomplete += usize::from(is_incomplete);
                }
            }
            if may_reach {
                any_capped |= row.is_capped();
                incomplete += usize::from(is_incomplete);
                rows.push((Tone::of_propagation(row), propagation.as_ref()));
            }
        }
        rows.sort_by(|one, other| (one.0, &one.1.owner).cmp(&(other.0, &other.1.owner)));
        let narrows_rows = Filter { members: String::new(), ..filter.clone() }.narrows();
        let mut columns: Vec<_> = (by_name.into_values())
            .filter(|it| !narrows_rows || any_capped || it.is_reached)
            .map(|it| Column { unknown: incomplete - it.in_incomplete, ..it })
            .collect();
        columns.sort_by_key(|column| (column.tone, Reverse(column.troubles), column.name));
        Ok(Self { rows, columns })
    }
}

fn selector(text: &str) -> Result<Selector, String> {
    if text.is_empty() {
        return Ok(Selector::default());
    }
    text.parse().map_err(|why| format!("{text:?} is not a label selector: {why}"))
}
