//! Limits on all the input of one command.

const MIB: usize = 1024 * 1024;

/// The most bytes of input.
pub(super) const LARGEST_INPUT: usize = 64 * MIB;

/// How deep a value may nest. It keeps every recursion over values shallow.
pub(super) const DEEPEST: usize = 100;

/// Roughly the memory that a scalar takes without its text, and that a mapping takes when it is small.
pub(super) const NODE: usize = 64;
pub(super) const MAPPING: usize = 640;

/// What is left. A few bytes of input can stand for far more memory, so that is counted too.
#[derive(Clone, Debug)]
pub(super) struct Budget {
    pub(super) bytes: usize,
    pub(super) memory: usize,
    pub(super) aliased: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: LARGEST_INPUT, memory: 512 * MIB, aliased: 64 * MIB }
    }
}

impl Budget {
    /// Pays for values that are written out in the input.
    pub(super) fn spend(&mut self, cost: usize) -> Result<(), &'static str> {
        let left = self.memory.checked_sub(cost);
        self.memory = left.ok_or("the input holds too many values; pass it in parts")?;
        Ok(())
    }

    /// Pays for a copy that an anchor or an alias makes.
    pub(super) fn spend_on_alias(&mut self, cost: usize) -> Result<(), &'static str> {
        let left = self.aliased.checked_sub(cost);
        self.aliased = left.ok_or("anchors and aliases expand to more than 64 MiB; use fewer")?;
        Ok(())
    }
}

pub(super) fn too_deep() -> String {
    format!("values are nested more than {DEEPEST} levels deep")
}
