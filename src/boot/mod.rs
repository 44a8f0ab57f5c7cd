//! Who this rank is and where the others are.
