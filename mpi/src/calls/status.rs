//! Reading and writing a status.

use tagrail::datatype::{Contents, Datatype};

use super::*;

pub fn get_count<N: Integer>(status: &Status, datatype: DatatypeHandle, count: &Cell<N>) -> Result {
    count.set(N::or_undefined(datatype.layout()?.count_in(status.bytes())));
    Ok(())
}

pub fn get_elements<N: Integer>(status: &Status, datatype: DatatypeHandle, count: &Cell<N>) -> Result {
    count.set(N::or_undefined(datatype.layout()?.elements_in(status.bytes())));
    Ok(())
}

pub fn test_cancelled(status: &Status, flag: &Flag) -> Result {
    flag.set(status.is_cancelled().into());
    Ok(())
}

pub fn status_set_cancelled(status: &Status, cancelled: bool) -> Result {
    status.set_length(status.bytes(), cancelled);
    Ok(())
}

pub fn status_set_elements(status: &Status, datatype: DatatypeHandle, count: i64) -> Result {
    let bytes = bytes_of(datatype.layout()?, argument::count(count, "count")?);
    let bytes =
        bytes.ok_or_else(|| failure!(MPI_ERR_COUNT, "no message holds {count} elements of this datatype"))?;
    status.set_length(bytes, status.is_cancelled());
    Ok(())
}

/// The length of the first `elements` basic elements of an array of `layout`.
fn bytes_of(layout: &Datatype, elements: usize) -> Option<usize> {
    let each = layout.elements_in(layout.size())?;
    let Some(items) = elements.checked_div(each) else { return (elements == 0).then_some(0) };
    let (mut bytes, mut rest) = (items.checked_mul(layout.size())?, elements % each);
    match layout.contents() {
        _ if rest == 0 => {}
        Contents::Named(element) => bytes += element.pair()?.0.size(),
        Contents::Struct { lengths, types, .. } => {
            for (length, part) in lengths.iter().zip(types) {
                let taken = rest.min(part.elements_in(length * part.size())?);
                bytes += bytes_of(part, taken)?;
                rest -= taken;
            }
        }
        contents => bytes += bytes_of(&contents.types()[0], rest)?,
    }
    Some(bytes)
}

/// The fields that a program may also reach directly.
macro_rules! accessors {
    ($($field:ident: $get:ident, $set:ident;)*) => {$(
        pub fn $get(status: &Status, value: &Cell<c_int>) -> Result {
            value.set(status.$field.get());
            Ok(())
        }

        pub fn $set(status: &Status, value: c_int) -> Result {
            status.$field.set(value);
            Ok(())
        }
    )*};
}

accessors! {
    source: status_get_source, status_set_source;
    tag: status_get_tag, status_set_tag;
    error: status_get_error, status_set_error;
}
