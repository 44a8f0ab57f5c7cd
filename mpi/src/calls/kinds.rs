//! Finds predefined datatypes by what they hold: a Fortran kind, a class and a size, or a value and an index.

use tagrail::datatype::Element::{self, *};

use super::{Cell, Result, c_int, ensure, failure};
use crate::abi::*;
use crate::objects::datatype::Type;

/// gfortran's kinds, with the decimal digits and exponent range of each.
const REALS: &[(Element, Element, c_int, c_int)] = &[
    (Real4, Complex8, 6, 37),
    (Real8, Complex16, 15, 307),
    #[cfg(target_arch = "x86_64")]
    (LongDouble, CLongDoubleComplex, 18, 4931),
    (Real16, Complex32, 33, 4931),
];
const INTEGERS: [(Element, c_int); 5] =
    [(Integer1, 2), (Integer2, 4), (Integer4, 9), (Integer8, 18), (Integer16, 38)];

pub fn type_create_f90_float<const COMPLEX: bool>(
    digits: c_int,
    range: c_int,
    new: &Cell<DatatypeHandle>,
) -> Result {
    ensure!([digits, range] != [MPI_UNDEFINED; 2], MPI_ERR_ARG, "`p` and `r` cannot both be MPI_UNDEFINED");
    // MPI_UNDEFINED is negative, so every kind meets it.
    let &(real, complex, ..) =
        REALS.iter().find(|kind| digits <= kind.2 && range <= kind.3).ok_or_else(|| {
            failure!(MPI_ERR_ARG, "no real kind has p={digits} and r={range}; the most are 33 and 4931")
        })?;
    let (element, combiner) =
        if COMPLEX { (complex, MPI_COMBINER_F90_COMPLEX) } else { (real, MPI_COMBINER_F90_REAL) };
    new.set(Type::fortran(element, combiner, &[digits, range])?);
    Ok(())
}

pub fn type_create_f90_integer(range: c_int, new: &Cell<DatatypeHandle>) -> Result {
    let kind = INTEGERS.iter().find(|kind| range <= kind.1 && range != MPI_UNDEFINED);
    let kind = kind.ok_or_else(|| failure!(MPI_ERR_ARG, "no integer kind has r={range}; the most is 38"))?;
    new.set(Type::fortran(kind.0, MPI_COMBINER_F90_INTEGER, &[range])?);
    Ok(())
}

pub fn type_match_size(class: c_int, size: c_int, datatype: &Cell<DatatypeHandle>) -> Result {
    let members: &[_] = match class {
        MPI_TYPECLASS_INTEGER => &INTEGERS.map(|kind| kind.0),
        MPI_TYPECLASS_REAL => &[Real2, Real4, Real8, Real16],
        MPI_TYPECLASS_COMPLEX => &[Complex4, Complex8, Complex16, Complex32],
        _ => return Err(failure!(MPI_ERR_ARG, "{class} is none of the MPI_TYPECLASS_ constants")),
    };
    let found = members.iter().find(|member| member.size() as c_int == size);
    let found = found.ok_or_else(|| failure!(MPI_ERR_ARG, "no datatype of this class has {size} bytes"))?;
    datatype.set(DatatypeHandle::of(*found));
    Ok(())
}

pub fn type_get_value_index(
    value: DatatypeHandle,
    index: DatatypeHandle,
    pair: &Cell<DatatypeHandle>,
) -> Result {
    value.get().and(index.get())?;
    let fits = |pair: &&Element| {
        pair.pair().is_some_and(|parts| [parts.0, parts.1].map(DatatypeHandle::of) == [value, index])
    };
    pair.set(Element::ALL.iter().find(fits).map_or(MPI_DATATYPE_NULL, |&found| DatatypeHandle::of(found)));
    Ok(())
}
