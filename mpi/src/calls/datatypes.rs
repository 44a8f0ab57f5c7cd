//! What can be done with a datatype once it is made: commit, free, queries and packing. Also addresses.

use std::sync::atomic::Ordering::Relaxed;

use tagrail::datatype::Target;

use super::*;
use crate::failure::Failure;

pub fn type_commit(datatype: &Cell<DatatypeHandle>) -> Result {
    datatype.get().get()?.committed.store(true, Relaxed);
    Ok(())
}

pub fn type_free(datatype: &Cell<DatatypeHandle>) -> Result {
    datatype.get().free()?;
    datatype.set(MPI_DATATYPE_NULL);
    Ok(())
}

pub fn type_size<N: Integer>(datatype: DatatypeHandle, size: &Cell<N>) -> Result {
    size.set(N::or_undefined(Some(datatype.layout()?.size())));
    Ok(())
}

pub fn type_get_extent(datatype: DatatypeHandle, lower_bound: &Cell<i64>, extent: &Cell<i64>) -> Result {
    let layout = datatype.layout()?;
    lower_bound.set(layout.lower_bound() as i64);
    extent.set(layout.extent() as i64);
    Ok(())
}

pub fn type_get_true_extent(datatype: DatatypeHandle, lower_bound: &Cell<i64>, extent: &Cell<i64>) -> Result {
    let layout = datatype.layout()?;
    lower_bound.set(layout.true_lower_bound() as i64);
    extent.set(layout.true_extent() as i64);
    Ok(())
}

#[cfg(mpich)]
pub fn type_extent(datatype: DatatypeHandle, extent: &Cell<i64>) -> Result {
    type_get_extent(datatype, &Cell::new(0), extent)
}

#[cfg(mpich)]
pub fn type_lb(datatype: DatatypeHandle, lower_bound: &Cell<i64>) -> Result {
    type_get_extent(datatype, lower_bound, &Cell::new(0))
}

#[cfg(mpich)]
pub fn type_ub(datatype: DatatypeHandle, upper_bound: &Cell<i64>) -> Result {
    let layout = datatype.layout()?;
    upper_bound.set((layout.lower_bound() + layout.extent()) as i64);
    Ok(())
}

pub fn type_set_name(datatype: DatatypeHandle, name: &[u8]) -> Result {
    set_name(&datatype.get()?.name, name)
}

pub fn type_get_name(datatype: DatatypeHandle, name: Array<u8>, length: &Cell<c_int>) -> Result {
    let text = match datatype {
        MPI_DATATYPE_NULL => b"MPI_DATATYPE_NULL".into(),
        _ => lock(&datatype.get()?.name).clone(),
    };
    length.set(name.write(&text, MPI_MAX_OBJECT_NAME)?);
    Ok(())
}

pub fn get_address(location: Buffer, address: &Cell<i64>) -> Result {
    address.set(location.0.expose_provenance() as i64);
    Ok(())
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(one: i64, other: i64) -> i64 {
    one.wrapping_sub(other)
}

/// The next `bytes` of a packed buffer of `size`, which `position` then passes.
fn advance<N: Integer>(packed: Buffer, size: i64, position: &Cell<N>, bytes: usize) -> Result<Target> {
    let (packed, start) = (MPI_PACKED.target(packed, size)?, argument::size(position.get(), "position")?);
    let fits = start + bytes <= packed.bytes();
    ensure!(
        fits,
        MPI_ERR_TRUNCATE,
        "{bytes} bytes from position {start} pass the end of the {size} packed bytes"
    );
    position.set(N::exactly(start + bytes)?);
    Ok(packed.part(start, bytes))
}

pub fn pack(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    packed: Buffer,
    size: i64,
    position: &Cell<impl Integer>,
    comm: CommHandle,
) -> Result {
    let data = comm.get().and_then(|_| datatype.source(buf, count))?;
    advance(packed, size, position, data.bytes())?.copy_from(&data);
    Ok(())
}

pub fn unpack(
    packed: Buffer,
    size: i64,
    position: &Cell<impl Integer>,
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    comm: CommHandle,
) -> Result {
    let into = comm.get().and_then(|_| datatype.target(buf, count))?;
    into.copy_from(&advance(packed, size, position, into.bytes())?.to_source());
    Ok(())
}

pub fn pack_size<N: Integer>(
    count: i64,
    datatype: DatatypeHandle,
    comm: CommHandle,
    size: &Cell<N>,
) -> Result {
    comm.get()?;
    size.set(N::or_undefined(argument::count(count, "incount")?.checked_mul(datatype.layout()?.size())));
    Ok(())
}

/// The bytes of `count` items in the data representation of this name.
fn external_bytes(name: &[u8], count: i64, datatype: DatatypeHandle) -> Result<usize> {
    if name != b"external32" {
        let name = name.escape_ascii().to_string();
        return Err(failure!(
            MPI_ERR_UNSUPPORTED_DATAREP,
            "the only data representation is \"external32\", not \"{name}\""
        ));
    }
    let bytes = argument::count(count, "count")?.checked_mul(datatype.layout()?.external_size());
    bytes
        .filter(|&bytes| i64::try_from(bytes).is_ok())
        .ok_or_else(|| failure!(MPI_ERR_COUNT, "{count} items of this datatype do not fit the address space"))
}

pub fn pack_external(
    name: &[u8],
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    packed: Buffer,
    size: i64,
    position: &Cell<i64>,
) -> Result {
    let (bytes, data) = (external_bytes(name, count, datatype)?, datatype.source(buf, count)?);
    let end = position.clone();
    let outcome = datatype.layout()?.pack_external(&data, &advance(packed, size, &end, bytes)?);
    outcome.map_err(|error| Failure::lazy(MPI_ERR_CONVERSION, || error.to_string()))?;
    position.set(end.get());
    Ok(())
}

pub fn unpack_external(
    name: &[u8],
    packed: Buffer,
    size: i64,
    position: &Cell<i64>,
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
) -> Result {
    let (bytes, into) = (external_bytes(name, count, datatype)?, datatype.target(buf, count)?);
    Ok(datatype.layout()?.unpack_external(&advance(packed, size, position, bytes)?.to_source(), &into)?)
}

pub fn pack_external_size(name: &[u8], count: i64, datatype: DatatypeHandle, size: &Cell<i64>) -> Result {
    size.set(external_bytes(name, count, datatype)? as i64);
    Ok(())
}
