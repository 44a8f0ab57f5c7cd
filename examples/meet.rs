//! Two processes that were started apart add each other, and pass active messages of 0 B to 64 MiB.
//!
//! Each reads the other's address from its standard input:
//! `cargo build --example meet && mkfifo pipe && target/debug/examples/meet <pipe | target/debug/examples/meet >pipe`

use std::cell::Cell;
use std::error::Error;

use tagrail::Invitation;

const DATA: u8 = 0;
const SIZES: [usize; 7] = [0, 1, 4000, 60_000, 300_000, 5 << 20, 64 << 20];

/// Runs one of the two.
pub fn main() -> Result<(), Box<dyn Error>> {
    let data: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat((64 << 20) / 251 + 1);
    let intact = Cell::new(0);
    tagrail::run(|world| {
        let mut active = world.active_messages()?;
        active.register(DATA, |message| {
            assert!(message.payload == &data[..SIZES[intact.get()]]);
            intact.set(intact.get() + 1);
            Ok(())
        })?;

        let invitation = Invitation::new()?;
        println!("{}", invitation.address());
        let address = std::io::stdin().lines().next().ok_or("no address came")??;
        let peer = active.add_peer(invitation, &address)?;

        SIZES.into_iter().try_for_each(|bytes| active.send(peer, DATA, &data[..bytes]))?;
        while intact.get() < SIZES.len() && active.added_peers().any(|other| other == peer) {
            active.wait()?;
        }
        active.remove_peer(peer)?;
        eprintln!("{} of {} messages came intact", intact.get(), SIZES.len());
        Ok(())
    })
}
