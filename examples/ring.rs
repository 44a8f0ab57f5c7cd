//! A token goes round all ranks, and each adds its own number.
//!
//! `cargo build --example ring && cargo run -- run -n 4 target/debug/examples/ring`

/// Runs one rank.
pub fn main() -> tagrail::Result<()> {
    tagrail::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (left, right) = (world.from((rank + size - 1) % size), world.to((rank + 1) % size));
        if rank == 0 {
            let mut token = [0usize];
            right.exchange(&[rank], left, &mut token)?;
            println!("the numbers of {size} ranks add up to {}", token[0]);
        } else {
            let (token, _) = left.receive_value::<usize>()?;
            right.send(&[token + rank])?;
        }
        Ok(())
    })
}
