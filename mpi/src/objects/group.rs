//! Handles to groups.

use tagrail::group::Group;

use super::registry::Registry;
use crate::abi::*;
use crate::failure::Result;

static GROUPS: Registry<Group, GroupHandle> = Registry::new("group", MPI_ERR_GROUP, MPI_GROUP_NULL);

impl GroupHandle {
    pub fn register(group: Group) -> Result<Self> {
        if group.size() == 0 { Ok(MPI_GROUP_EMPTY) } else { GROUPS.insert(group) }
    }

    pub fn get(self) -> Result<&'static Group> {
        static EMPTY: Group = Group::EMPTY;
        if self == MPI_GROUP_EMPTY { Ok(&EMPTY) } else { GROUPS.get(self) }
    }

    /// Constructors return `MPI_GROUP_EMPTY`, so programs free that too.
    pub fn free(self) -> Result {
        if self == MPI_GROUP_EMPTY { Ok(()) } else { GROUPS.remove(self).map(drop) }
    }
}
