//! What hwloc knows of this node.
