//! Reduction operations.

use super::blocks::are_apart;
use super::*;
use crate::objects::op::Function;

fn create(function: Option<Function>, commutes: bool, new: &Cell<OpHandle>) -> Result {
    let function =
        function.ok_or_else(|| failure!(MPI_ERR_ARG, "the operation's function is a null pointer"))?;
    new.set(OpHandle::register(function, commutes)?);
    Ok(())
}

pub fn op_create(function: Option<UserFunction>, commutes: bool, new: &Cell<OpHandle>) -> Result {
    create(function.map(Function::Plain), commutes, new)
}

pub fn op_create_c(function: Option<UserFunctionC>, commutes: bool, new: &Cell<OpHandle>) -> Result {
    create(function.map(Function::Large), commutes, new)
}

pub fn op_commutative(op: OpHandle, commutes: &Flag) -> Result {
    commutes.set(op.commutes()?.into());
    Ok(())
}

pub fn op_free(op: &Cell<OpHandle>) -> Result {
    op.get().free()?;
    op.set(MPI_OP_NULL);
    Ok(())
}

pub fn reduce_local(
    left: Buffer,
    right: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
) -> Result {
    ensure!(are_apart(left, right, count), MPI_ERR_BUFFER, "the two buffers are the same");
    Ok(op.bind(datatype)?.reduce_local(&datatype.source(left, count)?, &datatype.target(right, count)?)?)
}
