//! Info objects. They work before `MPI_Init` and after `MPI_Finalize`.

use super::*;
use crate::objects::info::Info;

fn checked(key: &[u8]) -> Result<&[u8]> {
    let (length, most) = (key.len(), MPI_MAX_INFO_KEY as usize - 1);
    ensure!((1..=most).contains(&length), MPI_ERR_INFO_KEY, "the key has {length} bytes, not 1 to {most}");
    Ok(key)
}

pub fn info_create(info: &Cell<InfoHandle>) -> Result {
    info.set(Info::default().register()?);
    Ok(())
}

#[allow(unsafe_code)]
pub fn info_create_env(argc: c_int, argv: Array<*mut u8>, info: &Cell<InfoHandle>) -> Result {
    // SAFETY: MPI asks for the arguments of `main`, or none.
    let words =
        argv.values(argument::size(argc, "argc")?)?.map(|word| unsafe { argument::text(word, "argv") });
    info.set(Info::environment(words.map(|word| word.map(Vec::from)).collect::<Result<_>>()?).register()?);
    Ok(())
}

pub fn info_dup(info: InfoHandle, new: &Cell<InfoHandle>) -> Result {
    let copy = info.get()?.clone();
    new.set(copy.register()?);
    Ok(())
}

pub fn info_free(info: &Cell<InfoHandle>) -> Result {
    info.get().free()?;
    info.set(MPI_INFO_NULL);
    Ok(())
}

pub fn info_set(info: InfoHandle, key: &[u8], value: &[u8]) -> Result {
    let (mut info, length, most) = (info.get()?, value.len(), MPI_MAX_INFO_VAL as usize);
    ensure!(length <= most, MPI_ERR_INFO_VALUE, "the value has {length} bytes; the limit is {most}");
    info.set(checked(key)?, value);
    Ok(())
}

pub fn info_delete(info: InfoHandle, key: &[u8]) -> Result {
    let found = info.get()?.delete(checked(key)?);
    ensure!(found, MPI_ERR_INFO_NOKEY, "the key \"{}\" is not set", key.escape_ascii());
    Ok(())
}

/// Says in `flag` whether `key` is set, and if so passes its value to `found`.
fn look_up(info: InfoHandle, key: &[u8], flag: &Flag, found: impl FnOnce(&[u8]) -> Result) -> Result {
    let info = info.get()?;
    let value = info.get(checked(key)?);
    flag.set(value.is_some().into());
    value.map_or(Ok(()), found)
}

pub fn info_get(info: InfoHandle, key: &[u8], length: c_int, value: Array<u8>, flag: &Flag) -> Result {
    argument::size(length, "valuelen")?;
    look_up(info, key, flag, |text| value.write(text, length.saturating_add(1)).map(drop))
}

pub fn info_get_string(
    info: InfoHandle,
    key: &[u8],
    room: &Cell<c_int>,
    value: Array<u8>,
    flag: &Flag,
) -> Result {
    look_up(info, key, flag, |text| write_measured(text, room, "buflen", &value))
}

/// Stores what fits of `text`, and turns `room` into the room that all of it needs.
pub(super) fn write_measured(
    text: &[u8],
    room: &Cell<c_int>,
    name: &'static str,
    into: &Array<u8>,
) -> Result {
    if argument::size(room.get(), name)? > 0 {
        into.write(text, room.get())?;
    }
    room.set(text.len() as c_int + 1);
    Ok(())
}

pub fn info_get_valuelen(info: InfoHandle, key: &[u8], length: &Cell<c_int>, flag: &Flag) -> Result {
    look_up(info, key, flag, |text| {
        length.set(text.len() as c_int);
        Ok(())
    })
}

pub fn info_get_nkeys(info: InfoHandle, count: &Cell<c_int>) -> Result {
    count.set(info.get()?.keys().len() as c_int);
    Ok(())
}

pub fn info_get_nthkey(info: InfoHandle, n: c_int, key: Array<u8>) -> Result {
    let info = info.get()?;
    let count = info.keys().len();
    let text = info.keys().nth(n as usize);
    let text = text.ok_or_else(|| failure!(MPI_ERR_ARG, "there is no key number {n} among {count}"))?;
    key.write(text, MPI_MAX_INFO_KEY).map(drop)
}
