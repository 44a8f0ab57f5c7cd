//! Adds up the ranks of a job, in a project that names no other crate than `tagrail`.

#[derive(Clone, Copy, tagrail::Plain)]
struct Share {
    rank: usize,
}

fn main() -> tagrail::Result<()> {
    tagrail::run(|world| {
        if world.rank() > 0 {
            return world.to(0).send(&[Share { rank: world.rank() }]);
        }
        let mut sum = 0;
        for _ in 1..world.size() {
            sum += world.from_any().receive_value::<Share>()?.0.rank;
        }
        println!("Tagrail: {} ranks add up to {sum}", world.size());
        Ok(())
    })
}
