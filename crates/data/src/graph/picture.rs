//! A graph in Graphviz's DOT language.

use std::fmt::{self, Write};

use device_sync_core::Stream;

use crate::order::Site;
use crate::program::{Node, Work};

pub(super) struct Picture {
    /// Each has the vertices that it comes straight after.
    vertices: Vec<(Vertex, Vec<usize>)>,
    streams: Vec<String>,
}

enum Vertex {
    Use {
        name: &'static str,
        site: Site,
        stream: usize,
    },
    /// Where waits meet that another stream waits for in turn.
    Junction,
}

impl Picture {
    pub(super) fn new(nodes: &[Node], streams: &[Stream]) -> Self {
        let mut is_awaited = vec![false; nodes.len()];
        for node in nodes {
            if let Work::Wait(source) = node.work {
                is_awaited[source] = true;
            }
        }
        // For each stream, the vertices that its next one comes after.
        let mut ends = vec![Vec::new(); streams.len()];
        let (mut vertices, mut vertex_of) = (Vec::new(), vec![0; nodes.len()]);
        for (index, &Node { stream, label, ref work }) in nodes.iter().enumerate() {
            if let Work::Wait(source) = *work {
                ends[stream].push(vertex_of[source]);
            }
            let vertex = label.map(|(name, site)| Vertex::Use { name, site, stream });
            if let Some(vertex) = vertex.or(is_awaited[index].then_some(Vertex::Junction)) {
                vertex_of[index] = vertices.len();
                let after = std::mem::replace(&mut ends[stream], vec![vertices.len()]);
                vertices.push((vertex, after));
            }
        }
        let name =
            |it: &Stream| it.name().map_or_else(|| format!("stream {}", it.id()), str::to_owned);
        Self { vertices, streams: streams.iter().map(name).collect() }
    }
}

impl fmt::Display for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph {{\n    node [shape=box];")?;
        for (index, (vertex, after)) in self.vertices.iter().enumerate() {
            match vertex {
                Vertex::Use { name, site, stream } => {
                    let (stream, file) = (Escaped(&self.streams[*stream]), Escaped(site.file()));
                    writeln!(
                        f,
                        r#"    n{index} [label="{name} on {stream}\n{file}:{}"];"#,
                        site.line()
                    )?;
                }
                Vertex::Junction => writeln!(f, "    n{index} [shape=point];")?,
            }
            after.iter().try_for_each(|before| writeln!(f, "    n{before} -> n{index};"))?;
        }
        writeln!(f, "}}")
    }
}

/// Text inside a quoted label, which Graphviz then shows as it is.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| match it {
            '"' | '\\' => write!(f, "\\{it}"),
            '&' => f.write_str("&amp;"),
            _ if it.is_control() => write!(f, "\\{}", it.escape_default()),
            _ => f.write_char(it),
        })
    }
}
