//! Handles to groups. Each remembers its session, which the communicators made from it then belong to.

use std::sync::Arc;

use tagrail::group::Group;

use super::registry::Registry;
use super::session::Session;
use crate::abi::*;
use crate::failure::Result;

static GROUPS: Registry<(Group, Option<Arc<Session>>), GroupHandle> =
    Registry::new("group", MPI_ERR_GROUP, MPI_GROUP_NULL);

impl GroupHandle {
    pub fn register(group: Group, session: Option<Arc<Session>>) -> Result<Self> {
        if group.size() == 0 { Ok(MPI_GROUP_EMPTY) } else { GROUPS.insert((group, session)) }
    }

    pub fn get(self) -> Result<&'static Group> {
        static EMPTY: Group = Group::EMPTY;
        if self == MPI_GROUP_EMPTY { Ok(&EMPTY) } else { GROUPS.get(self).map(|(group, _)| group) }
    }

    /// `None` for a group of the world model, and for a handle that is no group.
    pub fn session(self) -> Option<Arc<Session>> {
        GROUPS.get(self).ok()?.1.clone()
    }

    /// Constructors return `MPI_GROUP_EMPTY`, so programs free that too.
    pub fn free(self) -> Result {
        if self == MPI_GROUP_EMPTY { Ok(()) } else { GROUPS.remove(self).map(drop) }
    }
}
