//! The constructors of derived datatypes.

use std::sync::atomic::Ordering::Relaxed;

use tagrail::datatype::{Datatype, Distribution, Order};

use super::*;
use crate::argument::{count, size};
use crate::objects::datatype::{Origin, Type};

type New<'a> = &'a Cell<DatatypeHandle>;

fn origin(
    is_large: bool,
    parts: impl IntoIterator<Item = DatatypeHandle>,
    lengths: Vec<c_int>,
) -> Result<Origin> {
    let parts = parts.into_iter().map(DatatypeHandle::share).collect::<Result<_>>()?;
    Ok(Origin::Derived { is_large, parts, lengths })
}

/// Registers what `make` builds from the layout of `old`.
fn derive<const LARGE: bool>(
    old: DatatypeHandle,
    new: New,
    make: impl FnOnce(&Datatype) -> tagrail::base::Result<Datatype>,
) -> Result {
    new.set(Type::register(make(old.layout()?)?, origin(LARGE, [old], Vec::new())?, false)?);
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
    let (origin, old) = (origin(false, [old], Vec::new())?, old.share()?);
    let handle = Type::register(old.layout.dup()?, origin, old.committed.load(Relaxed))?;
    old.attributes.copy_to(&handle.get()?.attributes).inspect_err(|_| _ = handle.free())?;
    new.set(handle);
    Ok(())
}

pub fn type_contiguous<const LARGE: bool>(items: i64, old: DatatypeHandle, new: New) -> Result {
    let items = count(items, "count")?;
    derive::<LARGE>(old, new, |of| Datatype::contiguous(items, of))
}

pub fn type_vector<const LARGE: bool>(
    blocks: i64,
    length: i64,
    stride: i64,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let (blocks, length) = (count(blocks, "count")?, size(length, "blocklength")?);
    derive::<LARGE>(old, new, |of| Datatype::vector(blocks, length, stride as isize, of))
}

pub fn type_create_hvector<const LARGE: bool>(
    blocks: impl Integer,
    length: impl Integer,
    stride: i64,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let (blocks, length) = (count(blocks, "count")?, size(length, "blocklength")?);
    derive::<LARGE>(old, new, |of| Datatype::hvector(blocks, length, stride as isize, of))
}

pub fn type_indexed<const LARGE: bool>(
    blocks: i64,
    lengths: Array<impl Integer>,
    displacements: Array<impl Integer>,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let blocks = count(blocks, "count")?;
    let (lengths, displacements) = (lengths.sizes(blocks)?, offsets(&displacements, blocks)?);
    derive::<LARGE>(old, new, |of| Datatype::indexed(lengths, displacements, of))
}

pub fn type_create_hindexed<const LARGE: bool>(
    blocks: impl Integer,
    lengths: Array<impl Integer>,
    displacements: Array<i64>,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let blocks = count(blocks, "count")?;
    let (lengths, displacements) = (lengths.sizes(blocks)?, offsets(&displacements, blocks)?);
    derive::<LARGE>(old, new, |of| Datatype::hindexed(lengths, displacements, of))
}

pub fn type_create_indexed_block<const LARGE: bool>(
    blocks: i64,
    length: i64,
    displacements: Array<impl Integer>,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let displacements = offsets(&displacements, count(blocks, "count")?)?;
    let length = size(length, "blocklength")?;
    derive::<LARGE>(old, new, |of| Datatype::indexed_block(length, displacements, of))
}

pub fn type_create_hindexed_block<const LARGE: bool>(
    blocks: i64,
    length: i64,
    displacements: Array<i64>,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let displacements = offsets(&displacements, count(blocks, "count")?)?;
    let length = size(length, "blocklength")?;
    derive::<LARGE>(old, new, |of| Datatype::hindexed_block(length, displacements, of))
}

pub fn type_create_struct<const LARGE: bool>(
    blocks: impl Integer,
    lengths: Array<impl Integer>,
    displacements: Array<i64>,
    types: Array<DatatypeHandle>,
    new: New,
) -> Result {
    let blocks = count(blocks, "count")?;
    let layouts = types.values(blocks)?.map(|handle| handle.layout().cloned()).collect::<Result<_>>()?;
    let layout = Datatype::structure(lengths.sizes(blocks)?, offsets(&displacements, blocks)?, layouts)?;
    new.set(Type::register(layout, origin(LARGE, types.values(blocks)?, Vec::new())?, false)?);
    Ok(())
}

pub fn type_create_resized<const LARGE: bool>(
    old: DatatypeHandle,
    lower_bound: i64,
    extent: i64,
    new: New,
) -> Result {
    derive::<LARGE>(old, new, |of| Datatype::resized(lower_bound as isize, extent as isize, of))
}

pub fn type_create_subarray<const LARGE: bool>(
    dimensions: c_int,
    sizes: Array<impl Integer>,
    subsizes: Array<impl Integer>,
    starts: Array<impl Integer>,
    storage: c_int,
    old: DatatypeHandle,
    new: New,
) -> Result {
    let dimensions = size(dimensions, "ndims")?;
    let (sizes, subsizes) = (sizes.sizes(dimensions)?, subsizes.sizes(dimensions)?);
    let (starts, order) = (starts.sizes(dimensions)?, order(storage)?);
    derive::<LARGE>(old, new, |of| Datatype::subarray(sizes, subsizes, starts, order, of))
}

pub fn type_create_darray<const LARGE: bool>(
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
    let layout = Datatype::darray(place, sizes, distributions, grid, order, old.layout()?)?;
    new.set(Type::register(layout, origin(LARGE, [old], lengths.values(dimensions)?.collect())?, false)?);
    Ok(())
}
