//! Tells how a datatype was made: the constructor, and the arguments that it was given.

use std::sync::Arc;

use tagrail::datatype::{Contents, Distribution, Order};

use super::*;
use crate::objects::datatype::{Origin, Type};

/// A constructor's arguments, sorted by their C types.
#[derive(Default)]
struct Arguments<'a> {
    combiner: c_int,
    is_large: bool,
    integers: Vec<i64>,
    addresses: Vec<i64>,
    large_counts: Vec<i64>,
    types: &'a [Arc<Type>],
}

impl<'a> Arguments<'a> {
    fn of(datatype: &'a Type) -> Self {
        match &datatype.origin {
            Origin::Named => Self { combiner: MPI_COMBINER_NAMED, ..Self::default() },
            Origin::Fortran { combiner, limits } => {
                let integers = limits.iter().map(|&limit| limit.into()).collect();
                Self { combiner: *combiner, integers, ..Self::default() }
            }
            Origin::Derived { is_large, parts, lengths } => {
                let mut arguments = Self { is_large: *is_large, types: parts, ..Self::default() };
                arguments.list(datatype.layout.contents(), lengths);
                arguments
            }
        }
    }

    /// Fills in all but the datatypes.
    fn list(&mut self, contents: &Contents, block_lengths: &[c_int]) {
        let storage = |order| if order == Order::C { MPI_ORDER_C } else { MPI_ORDER_FORTRAN };
        match contents {
            Contents::Named(_) | Contents::Dup { .. } => self.made_by(MPI_COMBINER_DUP),
            Contents::Contiguous { count, .. } => self.counts(&[*count]).made_by(MPI_COMBINER_CONTIGUOUS),
            Contents::Vector { count, length, stride, .. } => {
                self.counts(&[*count, *length]).counts(&[*stride]).made_by(MPI_COMBINER_VECTOR)
            }
            Contents::Hvector { count, length, stride, .. } => {
                self.counts(&[*count, *length]).spans(&[*stride]).made_by(MPI_COMBINER_HVECTOR)
            }
            Contents::Indexed { lengths, displacements, .. } => self
                .counts(&[lengths.len()])
                .counts(lengths)
                .counts(displacements)
                .made_by(MPI_COMBINER_INDEXED),
            Contents::Hindexed { lengths, displacements, .. } => self
                .counts(&[lengths.len()])
                .counts(lengths)
                .spans(displacements)
                .made_by(MPI_COMBINER_HINDEXED),
            Contents::IndexedBlock { length, displacements, .. } => self
                .counts(&[displacements.len(), *length])
                .counts(displacements)
                .made_by(MPI_COMBINER_INDEXED_BLOCK),
            Contents::HindexedBlock { length, displacements, .. } => self
                .counts(&[displacements.len(), *length])
                .spans(displacements)
                .made_by(MPI_COMBINER_HINDEXED_BLOCK),
            Contents::Struct { lengths, displacements, .. } => self
                .counts(&[lengths.len()])
                .counts(lengths)
                .spans(displacements)
                .made_by(MPI_COMBINER_STRUCT),
            Contents::Subarray { sizes, subsizes, starts, order, .. } => {
                self.ints(&[sizes.len()]).counts(sizes).counts(subsizes).counts(starts);
                self.ints(&[storage(*order)]).made_by(MPI_COMBINER_SUBARRAY)
            }
            Contents::Darray { rank, sizes, distributions, grid, order, .. } => {
                let kinds = distributions.iter().map(|distribution| match distribution {
                    Distribution::None => MPI_DISTRIBUTE_NONE,
                    Distribution::Block(_) => MPI_DISTRIBUTE_BLOCK,
                    Distribution::Cyclic(_) => MPI_DISTRIBUTE_CYCLIC,
                });
                self.ints(&[grid.iter().product(), *rank, sizes.len()]).counts(sizes);
                self.ints(&kinds.collect::<Vec<_>>()).ints(block_lengths).ints(grid);
                self.ints(&[storage(*order)]).made_by(MPI_COMBINER_DARRAY)
            }
            Contents::Resized { lower_bound, extent, .. } => {
                self.spans(&[*lower_bound, *extent]).made_by(MPI_COMBINER_RESIZED)
            }
        }
    }

    /// Arguments that are `int`s in both forms.
    fn ints(&mut self, values: &[impl Copy + TryInto<i64>]) -> &mut Self {
        append(&mut self.integers, values);
        self
    }

    /// Arguments that are `int`s in the plain form.
    fn counts(&mut self, values: &[impl Copy + TryInto<i64>]) -> &mut Self {
        append(if self.is_large { &mut self.large_counts } else { &mut self.integers }, values);
        self
    }

    /// Arguments that are `MPI_Aint`s in the plain form.
    fn spans(&mut self, values: &[isize]) -> &mut Self {
        append(if self.is_large { &mut self.large_counts } else { &mut self.addresses }, values);
        self
    }

    fn made_by(&mut self, combiner: c_int) {
        self.combiner = combiner;
    }

    fn check_plain(datatype: DatatypeHandle) -> Result {
        let is_plain = !matches!(datatype.get()?.origin, Origin::Derived { is_large: true, .. });
        ensure!(is_plain, MPI_ERR_TYPE, "the datatype was made with large counts; use this call's _c form");
        Ok(())
    }
}

/// Each value came from a C integer, and so fits.
fn append(list: &mut Vec<i64>, values: &[impl Copy + TryInto<i64>]) {
    list.extend(values.iter().map(|&value| value.try_into().unwrap_or_default()));
}

pub fn type_get_envelope_c<N: Integer>(
    datatype: DatatypeHandle,
    integers: &Cell<N>,
    addresses: &Cell<N>,
    large_counts: &Cell<N>,
    types: &Cell<N>,
    combiner: &Cell<c_int>,
) -> Result {
    let arguments = Arguments::of(datatype.get()?);
    integers.set(N::exactly(arguments.integers.len())?);
    addresses.set(N::exactly(arguments.addresses.len())?);
    large_counts.set(N::exactly(arguments.large_counts.len())?);
    types.set(N::exactly(arguments.types.len())?);
    combiner.set(arguments.combiner);
    Ok(())
}

pub fn type_get_envelope(
    datatype: DatatypeHandle,
    integers: &Cell<c_int>,
    addresses: &Cell<c_int>,
    types: &Cell<c_int>,
    combiner: &Cell<c_int>,
) -> Result {
    Arguments::check_plain(datatype)?;
    type_get_envelope_c(datatype, integers, addresses, &Cell::new(0), types, combiner)
}

/// The places for `length` results in an array that has `room`.
fn places<'a, T>(array: &'a Array<T>, length: usize, room: i64, name: &'static str) -> Result<&'a [Cell<T>]> {
    ensure!(
        room >= length as i64,
        MPI_ERR_ARG,
        "`{name}` is {room}, but the datatype's envelope says {length}"
    );
    array.cells(length)
}

pub fn type_get_contents_c(
    datatype: DatatypeHandle,
    max_integers: i64,
    max_addresses: i64,
    max_large_counts: i64,
    max_datatypes: i64,
    integers: Array<c_int>,
    addresses: Array<i64>,
    large_counts: Array<i64>,
    types: Array<DatatypeHandle>,
) -> Result {
    let made = Arguments::of(datatype.get()?);
    ensure!(made.combiner != MPI_COMBINER_NAMED, MPI_ERR_TYPE, "a named datatype has no contents");
    let integers = places(&integers, made.integers.len(), max_integers, "max_integers")?;
    let addresses = places(&addresses, made.addresses.len(), max_addresses, "max_addresses")?;
    let large_counts = places(&large_counts, made.large_counts.len(), max_large_counts, "max_large_counts")?;
    let types = places(&types, made.types.len(), max_datatypes, "max_datatypes")?;
    integers.iter().zip(made.integers).for_each(|(place, value)| place.set(value as c_int));
    let wide = addresses.iter().zip(made.addresses).chain(large_counts.iter().zip(made.large_counts));
    wide.for_each(|(place, value)| place.set(value));
    types.iter().zip(made.types).try_for_each(|(place, part)| part.reissue().map(|handle| place.set(handle)))
}

pub fn type_get_contents(
    datatype: DatatypeHandle,
    max_integers: c_int,
    max_addresses: c_int,
    max_datatypes: c_int,
    integers: Array<c_int>,
    addresses: Array<i64>,
    types: Array<DatatypeHandle>,
) -> Result {
    Arguments::check_plain(datatype)?;
    let [max_integers, max_addresses, max_datatypes] =
        [max_integers, max_addresses, max_datatypes].map(i64::from);
    type_get_contents_c(
        datatype,
        max_integers,
        max_addresses,
        0,
        max_datatypes,
        integers,
        addresses,
        Array::EMPTY,
        types,
    )
}
