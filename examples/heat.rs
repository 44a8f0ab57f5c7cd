//! The heat equation on a plate, with checkpoints. Each rank has a band of rows, and sends its edges for the next
//! step before it saves, so every checkpoint has messages in flight. `heat.c` is its twin, and shares its checkpoints.
//!
//! ```sh
//! cargo build --example heat
//! TAGRAIL_CHECKPOINT_DIR=saved TAGRAIL_CHECKPOINT_INTERVAL=1s cargo run -- run -n 4 --restarts 3 \
//!     target/debug/examples/heat [STEPS [WIDTH [ROWS [background]]]]
//! ```

use tagrail::{Mode, Reduce, State};

const UPWARD: u64 = 0;
const DOWNWARD: u64 = 1;

fn state<'a>(step: &'a mut usize, plate: &'a mut [f64]) -> State<'a> {
    State::new().value("step", step).slice("plate", plate)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place, default| std::env::args().nth(place).map_or(Ok(default), |word| word.parse());
    let (steps, width, rows): (usize, usize, usize) =
        (argument(1, 2000)?, argument(2, 512)?, argument(3, 64)?);
    let is_background = std::env::args().nth(4).is_some();
    Ok(tagrail::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (above, below) = ((rank + size - 1) % size, (rank + 1) % size);
        // The first and the last row are the neighbours'.
        let cells = (rows + 2) * width;
        let mut plate: Vec<_> =
            (rank * cells..(rank + 1) * cells).map(|cell| (cell * cell % 101) as f64).collect();
        let (mut next, mut step) = (plate.clone(), 0);
        let send_edges = |plate: &[f64]| {
            world.to(above).tag(UPWARD).mode(Mode::Buffered).send(&plate[width..][..width])?;
            world.to(below).tag(DOWNWARD).mode(Mode::Buffered).send(&plate[rows * width..][..width])
        };

        if !world.restore(state(&mut step, &mut plate))? {
            send_edges(&plate)?;
        } else if rank == 0 {
            println!("going on from step {step}");
        }
        loop {
            world.from(above).tag(DOWNWARD).receive(&mut plate[..width])?;
            world.from(below).tag(UPWARD).receive(&mut plate[cells - width..])?;
            if step >= steps {
                break;
            }
            for cell in width..cells - width {
                next[cell] =
                    (plate[cell - width] + plate[cell + width] + plate[cell - 1] + plate[cell + 1]) / 4.0;
            }
            std::mem::swap(&mut plate, &mut next);
            step += 1;
            send_edges(&plate)?;
            match world.is_checkpoint_due()? {
                true if is_background => world.start_checkpoint(state(&mut step, &mut plate))?,
                true => world.checkpoint(state(&mut step, &mut plate))?,
                false => {}
            }
        }

        let mix =
            |hash: u64, cell: &f64| (hash.rotate_left(5) ^ cell.to_bits()).wrapping_mul(0x100_0000_01b3);
        let mut hash = [plate.iter().fold(rank as u64, mix)];
        world.reduce(0, &mut hash, Reduce::Sum)?;
        if rank == 0 {
            println!("after {step} steps the plate's bits hash to {:016x}", hash[0]);
        }
        tagrail::Result::<()>::Ok(())
    })?)
}
