//! Heat spreads round a ring of cells. Each rank has a stretch, and computes its inside while the edges travel.
//!
//! `cargo build --example halo && cargo run -- run -n 4 target/debug/examples/halo`

use tagrail::Reduce;

const CELLS: usize = 240;
const STEPS: usize = 1000;
const LEFTWARD: u64 = 0;
const RIGHTWARD: u64 = 1;

fn smooth(left: f64, middle: f64, right: f64) -> f64 {
    (left + 2.0 * middle + right) / 4.0
}

/// Runs one of up to 120 ranks.
pub fn main() -> tagrail::Result<()> {
    tagrail::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
        let mine = rank * CELLS / size..(rank + 1) * CELLS / size;
        let mut now: Vec<f64> = mine.map(|cell| if cell == 0 { 100.0 } else { 0.0 }).collect();
        let (mut next, last) = (now.clone(), now.len() - 1);

        for _ in 0..STEPS {
            let (mut before, mut after) = ([0.0], [0.0]);
            world.scope(|scope| {
                world.from(left).tag(RIGHTWARD).start(scope, &mut before)?;
                world.from(right).tag(LEFTWARD).start(scope, &mut after)?;
                world.to(left).tag(LEFTWARD).start(scope, &now[..1])?;
                world.to(right).tag(RIGHTWARD).start(scope, &now[last..])?;
                for (cell, &[left, middle, right]) in next[1..].iter_mut().zip(now.array_windows()) {
                    *cell = smooth(left, middle, right);
                }
                Ok(())
            })?;
            next[0] = smooth(before[0], now[0], now[1]);
            next[last] = smooth(now[last - 1], now[last], after[0]);
            std::mem::swap(&mut now, &mut next);
        }

        let mut heat = [now.iter().sum::<f64>()];
        world.reduce(0, &mut heat, Reduce::Sum)?;
        if rank == 0 {
            println!("total heat {:.4}, of which {:.4} is left in the first cell", heat[0], now[0]);
        }
        Ok(())
    })
}
