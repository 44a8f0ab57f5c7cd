//! What is known of a message.
#![forbid(unsafe_code)]

use super::Receivable;
use super::plain::Form;
use crate::base::{Error, ErrorKind, Result};

/// A message's sender, tag and length.
#[doc(alias = "MPI_Status")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank in the communicator.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: u64,
    /// Its length.
    pub bytes: usize,
}

impl Status {
    /// The length in values of `T`; an error if that is no whole number.
    ///
    /// ```
    /// let status = tagrail::Status { source: 0, tag: 0, bytes: 12 };
    /// assert_eq!(status.count::<u32>().unwrap(), 3);
    /// assert!(status.count::<u64>().is_err());
    /// ```
    #[doc(alias = "MPI_Get_count")]
    pub fn count<T: Receivable>(self) -> Result<usize> {
        let each = const { Form::received::<T>().bytes() };
        if self.bytes.is_multiple_of(each) {
            Ok(self.bytes / each.max(1))
        } else {
            Err(self.misfit::<T>("a whole number of"))
        }
    }

    #[cold]
    pub(super) fn misfit<T>(self, amount: &str) -> Error {
        let (Self { source, tag, bytes }, name) = (self, std::any::type_name::<T>());
        let message = format!("the {bytes} bytes from rank {source} with tag {tag} are not {amount} {name}");
        Error::new(ErrorKind::Type, message)
    }
}
