//! The constructors of derived datatypes.

use std::sync::atomic::Ordering::Relaxed;

use tagrail::datatype::{Datatype, Distribution, Order};

use super::*;
use crate::argument::{count, size};
use crate::objects::datatype::Type;

type New<'a> = &'a Cell<DatatypeHandle>;

fn register(layout: tagrail::base::Result<Datatype>, new: New) -> Result {
    new.set(Type::register(layout?, false)?);
    Ok(())
}

fn offsets(displacements: &Array<impl Integer>, blocks: usize) -> Result<Vec<isize>> {
    Ok(displacements.values(blocks)?.map(|offset| offset.into() as isize).collect())
}

fn order(order: c_int) -> Result<Order> {
    match order {
        MPI_ORDER_C => Ok(Order::C),
        MPI_ORDER_FORTRAN => Ok(Order::Fortran),
        _ => Err(failure!(MPI_ERR_ARG, "the order {order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN")),
    }
}

pub fn type_dup(old: DatatypeHandle, new: New) -> Result {
    let old = old.share()?;
    let handle = Type::register(old.layout.dup()?, old.committed.load(Relaxed))?;
    old.attributes.copy_to(&handle.get()?.attributes).inspect_err(|_| _ = handle.free())?;
    new.set(handle);
    Ok(())
}

pub fn type_contiguous(items: i64, old: DatatypeHandle, new: New) -> Result {
    register(Datatype::contiguous(count(items, "count")?, old.layout()?), new)
}

pub fn type_vector(blocks: i64, length: i64, stride: i64, old: DatatypeHandle, new: New) -> Result {
    let (blocks, length) = (count(blocks, "count")?, size(length, "blocklength")?);
    register(Datatype::vector(blocks, length, stride as isize, old.layout()?), new)
}

pub fn type_create_hvector(
    blocks: impl Integer,
    length: impl Integer,
    stride: i64,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let (blocks, length) = (count(blocks, "count")?, size(length, "blocklength")?);
    register(Datatype::hvector(blocks, length, stride as isize, old.layout()?), new)
}

pub fn type_indexed<N: Integer>(
    blocks: i64,
    lengths: Array<N>,
    displacements: Array<N>,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let blocks = count(blocks, "count")?;
    register(Datatype::indexed(lengths.sizes(blocks)?, offsets(&displacements, blocks)?, old.layout()?), new)
}

pub fn type_create_hindexed(
    blocks: impl Integer,
    lengths: Array<impl Integer>,
    displacements: Array<i64>,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let blocks = count(blocks, "count")?;
    register(Datatype::hindexed(lengths.sizes(blocks)?, offsets(&displacements, blocks)?, old.layout()?), new)
}

pub fn type_create_indexed_block(
    blocks: i64,
    length: i64,
    displacements: Array<impl Integer>,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let displacements = offsets(&displacements, count(blocks, "count")?)?;
    register(Datatype::indexed_block(size(length, "blocklength")?, displacements, old.layout()?), new)
}

pub fn type_create_hindexed_block(
    blocks: i64,
    length: i64,
    displacements: Array<i64>,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let displacements = offsets(&displacements, count(blocks, "count")?)?;
    register(Datatype::hindexed_block(size(length, "blocklength")?, displacements, old.layout()?), new)
}

pub fn type_create_struct(
    blocks: impl Integer,
    lengths: Array<impl Integer>,
    displacements: Array<i64>,
    types: Array<DatatypeHandle>,
    new: New,
) -> Result {
    let blocks = count(blocks, "count")?;
    let types = types.values(blocks)?.map(|handle| handle.layout().cloned()).collect::<Result<_>>()?;
    register(Datatype::structure(lengths.sizes(blocks)?, offsets(&displacements, blocks)?, types), new)
}

pub fn type_create_resized(old: DatatypeHandle, lower_bound: i64, extent: i64, new: New) -> Result {
    register(Datatype::resized(lower_bound as isize, extent as isize, old.layout()?), new)
}

pub fn type_create_subarray<N: Integer>(
    dimensions: c_int,
    sizes: Array<N>,
    subsizes: Array<N>,
    starts: Array<N>,
    storage: c_int,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let dimensions = size(dimensions, "ndims")?;
    let [sizes, subsizes, starts] = [sizes, subsizes, starts].map(|array| array.sizes(dimensions));
    register(Datatype::subarray(sizes?, subsizes?, starts?, order(storage)?, old.layout()?), new)
}

pub fn type_create_darray(
    processes: c_int,
    rank: c_int,
    dimensions: c_int,
    sizes: Array<impl Integer>,
    kinds: Array<c_int>,
    lengths: Array<c_int>,
    grid: Array<c_int>,
    storage: c_int,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let (place, dimensions) = ((size(rank, "rank")?, size(processes, "size")?), size(dimensions, "ndims")?);
    let distributions = kinds.values(dimensions)?.zip(lengths.values(dimensions)?).map(|(kind, length)| {
        let length = (length != MPI_DISTRIBUTE_DFLT_DARG).then(|| size(length, "dargs")).transpose();
        match kind {
            MPI_DISTRIBUTE_NONE => Ok(Distribution::None),
            MPI_DISTRIBUTE_BLOCK => length.map(Distribution::Block),
            MPI_DISTRIBUTE_CYCLIC => length.map(Distribution::Cyclic),
            _ => Err(failure!(MPI_ERR_ARG, "{kind} is none of the MPI_DISTRIBUTE_ constants")),
        }
    });
    let (sizes, distributions) = (sizes.sizes(dimensions)?, distributions.collect::<Result<_>>()?);
    let (grid, order) = (grid.sizes(dimensions)?, order(storage)?);
    register(Datatype::darray(place, sizes, distributions, grid, order, old.layout()?), new)
}
