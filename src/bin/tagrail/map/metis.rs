//! Reads METIS graph files: a header, and then a line of neighbours for each vertex.

use super::text::{Flows, Parsed, content, fault};

pub fn parse(text: &str) -> Parsed<Flows> {
    let mut lines = content(text);
    let mut header = lines.next().ok_or("it holds no graph")?;
    let (ranks, edges) = (header.whole("the number of vertices")?, header.whole("the number of edges")?);
    let ranks = header.claim(ranks, edges)?;
    let mut optional = |what, default| if header.has_more() { header.whole(what) } else { Ok(default) };
    let (format, weights) = (optional("the format", 0)?, optional("the number of vertex weights", 1)?);
    header.end()?;
    if ![0, 1, 10, 11, 100, 101, 110, 111].contains(&format) {
        let cause = format!("the format has up to three digits of 0 or 1, not {format}");
        return fault(header.number, cause + "; if this is a matrix, start it with %%MatrixMarket");
    }

    // Each entry has the place of its line among the `rows`, until the vertices of those are known.
    let (mut rows, mut entries) = (Vec::new(), Vec::new());
    for mut line in lines {
        if rows.len() == ranks as usize {
            return fault(line.number, format!("the header promises only {ranks} vertices"));
        }
        for _ in 0..(format / 10 % 10 * weights.max(1)).saturating_add(format / 100) {
            line.whole("the vertex's size or weight")?;
        }
        while line.has_more() {
            let neighbour = line.rank("a neighbour", ranks)?;
            let weight = if format % 10 == 1 { line.whole("the weight of an edge")? } else { 1 };
            entries.push((rows.len() as u32, neighbour, weight));
        }
        rows.push(line.number);
    }

    // An empty line may be a vertex with no edges, or only a blank. The vertex is one that nobody names.
    let mut vertices = Vec::from_iter(0..ranks);
    if rows.len() < vertices.len() {
        vertices = entries.iter().map(|&(_, neighbour, _)| neighbour).collect();
        vertices.sort_unstable();
        vertices.dedup();
        if vertices.len() != rows.len() || format >= 10 {
            let (found, named) = (rows.len(), vertices.len());
            let cause = format!(
                "only {found} of {ranks} vertices have a line, though {named} are named as neighbours"
            );
            return fault(*rows.last().unwrap_or(&header.number), cause);
        }
    }
    let mut known: Vec<_> =
        entries.iter().map(|&(row, to, weight)| (vertices[row as usize], to, weight)).collect();
    known.sort_unstable();
    if let Some([(from, to, _), _]) =
        known.array_windows().find(|[one, next]| (one.0, one.1) == (next.0, next.1))
    {
        let line = rows[vertices.partition_point(|vertex| vertex < from)];
        return fault(line, format!("vertex {} lists vertex {} twice", from + 1, to + 1));
    }
    for &(row, to, weight) in &entries {
        let from = vertices[row as usize];
        let cause = match known.binary_search(&(to, from, weight)) {
            _ if from == to => "itself".into(),
            Ok(_) => continue,
            Err(_) => format!("vertex {}, which does not list it back with weight {weight}", to + 1),
        };
        return fault(rows[row as usize], format!("vertex {} lists {cause}", from + 1));
    }
    if entries.len() as u64 != 2 * edges {
        return fault(
            header.number,
            format!("the header promises {edges} edges, but there are {}", entries.len() as f64 / 2.0),
        );
    }
    let once = known.into_iter().filter(|(from, to, _)| from < to);
    Ok(Flows { ranks, flows: once.map(|(from, to, weight)| (from, to, weight as f64)).collect() })
}
