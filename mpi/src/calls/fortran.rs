//! What the standard ABI tells a Fortran layer. The sizes are fixed, at every compiler's defaults.

use super::*;
use crate::objects::info::Info;

pub fn abi_get_fortran_info(new: &Cell<InfoHandle>) -> Result {
    let sizes = [("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")];
    let sized = [
        ("logical", &[1, 2, 4, 8, 16][..]),
        ("integer", &[1, 2, 4, 8, 16]),
        ("real", &[2, 4, 8, 16]),
        ("complex", &[4, 8, 16, 32]),
    ];
    let sized =
        sized.iter().flat_map(|(class, sizes)| sizes.iter().map(move |size| format!("{class}{size}")));
    let supported =
        sized.chain(["double_complex".into()]).map(|name| (format!("mpi_{name}_supported"), "true"));
    let sizes = sizes.map(|(name, size)| (format!("mpi_{name}_size"), size));
    let info: Info = sizes.into_iter().chain(supported).collect();
    new.set(if cfg!(mpich) { MPI_INFO_NULL } else { info.register()? });
    Ok(())
}

#[allow(unsafe_code)]
pub fn abi_get_fortran_booleans(size: c_int, truth: Buffer, falsehood: Buffer, is_set: &Flag) -> Result {
    ensure!(
        [1, 2, 4, 8, 16].contains(&size),
        MPI_ERR_ARG,
        "a LOGICAL has 1, 2, 4, 8 or 16 bytes, not {size}"
    );
    for (place, name, value) in [(truth, "logical_true", 1), (falsehood, "logical_false", 0)] {
        // SAFETY: MPI asks for a LOGICAL of this size there.
        let place = unsafe { Array::new(place.0, name) };
        let bytes = place.cells(size as usize)?;
        bytes.iter().for_each(|byte| byte.set(0));
        bytes[if cfg!(target_endian = "little") { 0 } else { bytes.len() - 1 }].set(value);
    }
    is_set.set(1);
    Ok(())
}

pub fn abi_set_fortran_info(_: InfoHandle) -> Result {
    Err(failure!(MPI_ERR_ABI, "the Fortran types are set already; MPI_Abi_get_fortran_info gives them"))
}

pub fn abi_set_fortran_booleans(_size: c_int, _truth: Buffer, _falsehood: Buffer) -> Result {
    Err(failure!(MPI_ERR_ABI, "Fortran's true and false are set already, as 1 and 0"))
}
