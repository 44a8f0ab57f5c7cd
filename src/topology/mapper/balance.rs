//! Brings parts to their exact sizes, by handing vertices along the cheapest chains of parts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Traffic;

/// Moves vertices until no part has any `excess`, of which the sum is zero.
pub fn balance(traffic: &Traffic, parts: &mut [u32], mut excess: Vec<i32>) {
    let count = excess.len();
    let mut members = vec![Vec::new(); count];
    parts.iter().enumerate().for_each(|(vertex, &part)| members[part as usize].push(vertex));
    let mut ties = vec![0; count];
    // The cost of the cheapest chain to each part so far, and the vertex that it would get.
    let mut chains = vec![(i64::MAX, 0); count];
    let mut needy = 0;
    for source in 0..count {
        while excess[source] > 0 {
            while excess[needy] >= 0 {
                needy += 1;
            }
            let mut reached = vec![source];
            let mut queue = BinaryHeap::from([Reverse((0, source))]);
            chains[source].0 = 0;
            let mut part = loop {
                let Reverse((cost, part)) = queue.pop().expect("every part leads to the needy one");
                if excess[part] < 0 {
                    break part;
                }
                if cost != chains[part].0 {
                    continue;
                }
                for &vertex in &members[part] {
                    let edges = traffic.of(vertex);
                    let near = || edges.iter().map(|edge| parts[edge.to as usize] as usize);
                    near().zip(edges).for_each(|(other, edge)| ties[other] += edge.weight);
                    for other in near().chain([needy]) {
                        // A little for each step keeps chains short.
                        let cost = cost + (ties[part] - ties[other]).max(0) + 1;
                        if cost < chains[other].0 {
                            chains[other] = (cost, vertex);
                            reached.push(other);
                            queue.push(Reverse((cost, other)));
                        }
                    }
                    near().for_each(|other| ties[other] = 0);
                }
            };
            excess[part] += 1;
            excess[source] -= 1;
            while part != source {
                let vertex = chains[part].1;
                members[part].push(vertex);
                part = std::mem::replace(&mut parts[vertex], part as u32) as usize;
                members[part].retain(|&other| other != vertex);
            }
            reached.into_iter().for_each(|part| chains[part].0 = i64::MAX);
        }
    }
}
