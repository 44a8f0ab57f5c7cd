//! Grids and graphs on simulated nodes, and their collectives.

use tagrail::{Axis, Communicator, ErrorKind, Graph, Grid, Neighbour, Neighbours, Ranks, Topology};

use crate::common::Job;

/// Each rank tells its destinations its new number, and must hear what its query says.
fn exchange_numbers(comm: &Communicator, sources: &[usize], destinations: &[usize]) -> tagrail::Result<()> {
    let number = [comm.rank()];
    comm.scope(|scope| {
        destinations.iter().try_for_each(|&rank| comm.to(rank).start(scope, &number).map(drop))?;
        for &rank in sources {
            assert_eq!(comm.from(rank).receive_vec::<usize>()?.0, [rank]);
        }
        Ok(())
    })?;
    let mut heard = vec![usize::MAX; sources.len()];
    comm.neighbour_allgather(&number, &mut heard)?;
    assert_eq!(heard, sources);
    Ok(())
}

#[test]
fn a_reordered_graph_puts_partners_on_one_node_and_its_queries_hold() {
    const NODES: [usize; 7] = [0, 1, 2, 0, 1, 2, 0];
    // Only a perfect mapping keeps the triangle and both pairs inside nodes.
    let lists = [&[1][..], &[0], &[3, 4], &[4, 2], &[2, 3], &[6], &[5]].map(<[usize]>::to_vec);
    Job::on_nodes(&NODES).run(|world| {
        let own: Vec<Neighbour> = lists[world.rank()].iter().map(|&rank| rank.into()).collect();
        let graph = Graph::new(lists.to_vec())?;
        let comms = [
            world.with_graph(graph.clone(), Ranks::Reorder)?.unwrap(),
            world.with_neighbours(
                &Neighbours { sources: own.clone(), destinations: own.clone() },
                Ranks::Reorder,
            )?,
            world.with_edges(own.iter().map(|&far| (world.rank(), far)), Ranks::Reorder)?,
        ];
        assert_eq!(world.rank_in_graph(&graph)?, Some(comms[0].rank()));
        for comm in comms {
            let ranks = |list: &[Neighbour]| list.iter().map(|far| far.rank.unwrap()).collect::<Vec<_>>();
            let (sources, destinations) = match comm.topology().unwrap() {
                Topology::Distributed { neighbours, .. } => {
                    (ranks(&neighbours.sources), ranks(&neighbours.destinations))
                }
                _ => (lists[comm.rank()].clone(), lists[comm.rank()].clone()),
            };
            assert_eq!(destinations, lists[comm.rank()]);
            exchange_numbers(&comm, &sources, &destinations)?;
            let nodes = comm.allgather(&[NODES[world.rank()]])?;
            assert!(sources.iter().all(|&rank| nodes[rank] == nodes[comm.rank()]), "{nodes:?}");
        }
        Ok(())
    });
}

#[test]
fn reordering_a_halo_exchange_saves_a_third_of_the_bytes_between_nodes() {
    const BYTES: usize = 20_000;
    for (ranks, links) in [(Ranks::Keep, 12), (Ranks::Reorder, 8)] {
        let halo = |world: &tagrail::World| {
            let grid = world.with_grid(Grid::new([Axis::open(4); 2])?, ranks)?.unwrap();
            assert!(ranks == Ranks::Reorder || grid.rank() == world.rank());
            grid.neighbour_alltoall(&vec![0u8; 4 * BYTES], &mut vec![0; 4 * BYTES])
        };
        let nodes: Vec<_> = (0..16).map(|rank| rank % 4).collect();
        Job::on_nodes(&nodes).env("TAGRAIL_LINKS", "shm,tcp").env("TAGRAIL_STATS", "1").run_and_judge(
            halo,
            |outcome| {
                let lines = outcome.output.lines().filter_map(|line| line.split_once(" tcp: sent "));
                let sent: usize =
                    lines.map(|(_, rest)| rest.split(' ').nth(2).unwrap().parse::<usize>().unwrap()).sum();
                // What is left over made the communicator.
                assert_eq!(sent / (2 * BYTES), links, "{}", outcome.output);
            },
        );
    }
}

#[test]
fn ranks_on_one_node_are_reordered_by_their_bindings() {
    let (first, last) = (crate::common::cpus()[0], crate::common::cpus().pop().unwrap());
    // hwloc is told that each CPU is a socket, and ranks take two of them in turn.
    let script = format!(
        r#"HWLOC_SYNTHETIC="package:{} core:1 pu:1" exec taskset -c $((PMI_RANK % 2 ? {last} : {first})) "$@""#,
        last + 1
    );
    Job::new(6).args(&["sh", "-c", &script, "sh"]).run(|world| {
        let line = world.with_grid(Grid::new([Axis::open(6)])?, Ranks::Reorder)?.unwrap();
        let ring = world.with_edges([(world.rank(), ((world.rank() + 1) % 6).into())], Ranks::Reorder)?;
        for (comm, most) in [(line, 1), (ring, 2)] {
            let sockets = comm.allgather(&crate::common::cpus())?;
            assert!(sockets.array_windows().filter(|[one, next]| one != next).count() <= most, "{sockets:?}");
        }
        Ok(())
    });
}

#[test]
fn a_grid_smaller_than_its_communicator_leaves_the_rest_out() {
    Job::on_nodes(&[0, 1, 0, 1, 0, 1, 0]).run(|world| {
        let shape = Grid::new([Axis::open(3), Axis::periodic(2)])?;
        let grid = world.with_grid(shape.clone(), Ranks::Reorder)?;
        assert_eq!(grid.as_ref().map(Communicator::rank), world.rank_in_grid(&shape)?);
        assert_eq!(grid.is_none(), world.rank() == 6);
        assert_eq!(world.grid().unwrap_err().kind(), ErrorKind::Topology);
        let Some(grid) = grid else { return Ok(()) };
        let column = grid.dup()?.slice(&[true, false])?;
        assert_eq!(column.grid()?.axes(), [Axis::open(3)]);
        assert_eq!(column.allgather(&[grid.rank()])?, [0, 2, 4].map(|rank| rank + grid.rank() % 2));
        Ok(())
    });
}

#[test]
fn each_neighbour_may_have_a_length_of_its_own() {
    Job::on_nodes(&[0, 0, 1]).run(|world| {
        let line = world.with_grid(Grid::new([Axis::open(3)])?, Ranks::Keep)?.unwrap();
        let me = line.rank();
        let (mut below, mut above) = (vec![9; me], vec![9; me + 2]);
        line.neighbour_allgather_varying(&vec![me; me + 1], &mut [&mut below, &mut above])?;
        assert_eq!((&below, &above), (&vec![me.wrapping_sub(1); me], &vec![[1, 2, 9][me]; me + 2]));
        line.neighbour_alltoall_varying(
            &[&vec![10 + me; me + 1], &vec![20 + me; me + 1]],
            &mut [&mut below, &mut above],
        )?;
        assert_eq!((below, above), (vec![19 + me; me], vec![[11, 12, 9][me]; me + 2]));
        assert_eq!(line.neighbour_alltoall(&[0u16; 3], &mut [0; 2]).unwrap_err().kind(), ErrorKind::Count);
        Ok(())
    });
}
