//! Who talks to whom, and how much: an undirected graph with weights.

/// One end's view of an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    /// The other end.
    pub to: u32,
    /// The traffic of both directions; above zero.
    pub weight: i64,
}

/// The traffic between ranks. The sum of all weights must stay below 2^62.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Traffic {
    starts: Vec<usize>,
    edges: Vec<Edge>,
}

impl Traffic {
    /// Adds up `(from, to, weight)` flows between `ranks`, whatever their order and direction.
    pub fn new(ranks: u32, flows: impl IntoIterator<Item = (u32, u32, u64)>) -> Self {
        let mut rows = vec![Vec::new(); ranks as usize];
        for (from, to, weight) in flows.into_iter().filter(|&(from, to, weight)| from != to && weight > 0) {
            rows[from as usize].push(Edge { to, weight: weight.cast_signed() });
            rows[to as usize].push(Edge { to: from, weight: weight.cast_signed() });
        }
        let mut traffic = Self::with_room(rows.len(), 0);
        for mut row in rows {
            row.sort_unstable_by_key(|edge| edge.to);
            let sum = |same: &[Edge]| Edge { weight: same.iter().map(|edge| edge.weight).sum(), ..same[0] };
            traffic.push(row.chunk_by(|a, b| a.to == b.to).map(sum));
        }
        traffic
    }

    pub(super) fn with_room(vertices: usize, edges: usize) -> Self {
        let mut starts = Vec::with_capacity(vertices + 1);
        starts.push(0);
        Self { starts, edges: Vec::with_capacity(edges) }
    }

    /// Adds the next vertex.
    pub(super) fn push(&mut self, edges: impl IntoIterator<Item = Edge>) {
        self.edges.extend(edges);
        self.starts.push(self.edges.len());
    }

    /// The number of vertices.
    pub fn ranks(&self) -> usize {
        self.starts.len() - 1
    }

    /// What one look at all of it costs.
    pub(super) fn bulk(&self) -> usize {
        self.starts.len() + self.edges.len()
    }

    /// The edges of a vertex.
    #[inline]
    pub fn of(&self, vertex: usize) -> &[Edge] {
        &self.edges[self.starts[vertex]..self.starts[vertex + 1]]
    }

    /// Each edge once, with its lower end.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, Edge)> {
        let upward = |from| self.of(from).iter().filter(move |edge| edge.to as usize > from);
        (0..self.ranks()).flat_map(move |from| upward(from).map(move |&edge| (from, edge)))
    }

    /// The weight of the edges whose ends lie in different `parts`.
    pub fn cut<T: PartialEq>(&self, parts: &[T]) -> i64 {
        let crossing = self.pairs().filter(|(from, edge)| parts[*from] != parts[edge.to as usize]);
        crossing.map(|(_, edge)| edge.weight).sum()
    }

    /// The vertices of each of `count` parts in ascending order, and the traffic among them.
    pub(super) fn split(&self, parts: &[u32], count: usize) -> Vec<(Vec<u32>, Self)> {
        let mut index = vec![0; parts.len()];
        let mut members = vec![Vec::new(); count];
        for (vertex, &part) in parts.iter().enumerate() {
            index[vertex] = members[part as usize].len() as u32;
            members[part as usize].push(vertex as u32);
        }
        let inside = |(members, part): (Vec<u32>, u32)| {
            let mut inside = Self::with_room(members.len(), self.edges.len() * members.len() / parts.len());
            for &vertex in &members {
                let kept = self.of(vertex as usize).iter().filter(|edge| parts[edge.to as usize] == part);
                inside.push(kept.map(|&edge| Edge { to: index[edge.to as usize], ..edge }));
            }
            (members, inside)
        };
        members.into_iter().zip(0..).map(inside).collect()
    }
}
