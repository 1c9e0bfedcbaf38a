//! Sizes for the axes that a model leaves open.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use saltus::{Port, PortDim, Session};

use crate::text::{joined, report};

#[derive(clap::Args)]
#[command(next_help_heading = "Sizes")]
pub struct Sizes {
    /// The size of an axis that the model names, such as batch=8
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,
    /// The whole shape of an input, such as images=1x3x320x480
    #[arg(long = "shape", value_name = "INPUT=SHAPE", value_parser = parse_shape)]
    shapes: Vec<(String, Vec<usize>)>,
}

fn parse_dim(text: &str) -> Result<(String, usize)> {
    let (name, size) = text.rsplit_once('=').context("expected NAME=SIZE, such as batch=8")?;
    Ok((name.into(), size.trim().parse().ok().context("the size must be a whole number")?))
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>)> {
    let (name, shape) = text.rsplit_once('=').context("expected INPUT=SHAPE, such as images=1x3x320x480")?;
    let sizes = shape.trim_matches(['[', ']']).split_terminator(['x', ',']).map(|size| size.trim().parse().ok());
    Ok((name.into(), sizes.collect::<Option<_>>().context("the sizes must be whole numbers")?))
}

impl Sizes {
    pub fn is_empty(&self) -> bool {
        self.dims.is_empty() && self.shapes.is_empty()
    }

    pub fn knows_rank(&self, port: &Port) -> bool {
        port.shape.is_some() || self.shapes.iter().any(|(name, _)| *name == port.name)
    }

    /// The shapes of `ports`. An open size that the user did not give is 1, with a note.
    pub fn resolve<'a>(&self, session: &Session, ports: impl Iterator<Item = &'a Port>) -> Result<Vec<Vec<usize>>> {
        self.check_names(session)?;
        let mut assumed = BTreeSet::new();
        let shapes = ports.map(|port| self.shape(port, &mut assumed)).collect::<Result<_>>()?;
        if !assumed.is_empty() {
            report("note", format_args!("open sizes are 1; set them with {}", joined(assumed)));
        }
        Ok(shapes)
    }

    fn shape(&self, port: &Port, assumed: &mut BTreeSet<String>) -> Result<Vec<usize>> {
        if let Some((_, shape)) = self.shapes.iter().rfind(|(name, _)| *name == port.name) {
            return Ok(shape.clone());
        }
        let whole = format!("--shape {}=SHAPE", port.name);
        let declared =
            port.shape.as_ref().with_context(|| format!("input {:?} has no fixed rank: give {whole}", port.name))?;
        let mut assume = |option| {
            assumed.insert(option);
            1
        };
        let size = |dim: &PortDim| match dim {
            PortDim::Fixed(size) => *size,
            PortDim::Named(name) => {
                let given = self.dims.iter().rfind(|(given, _)| given == name);
                given.map_or_else(|| assume(format!("--dim {name}=N")), |(_, size)| *size)
            }
            PortDim::Unknown => assume(whole.clone()),
        };
        Ok(declared.iter().map(size).collect())
    }

    fn check_names(&self, session: &Session) -> Result<()> {
        let dims = session.inputs().iter().flat_map(|port| port.shape.iter().flatten());
        let known: BTreeSet<_> =
            dims.filter_map(|dim| if let PortDim::Named(name) = dim { Some(name) } else { None }).collect();
        for (name, _) in &self.dims {
            ensure!(
                known.contains(name),
                "the model has no size named {name:?}; its names are {:?}",
                Vec::from_iter(known)
            );
        }
        self.shapes.iter().try_for_each(|(name, _)| Ok(session.input_index(name).map(drop)?))
    }
}
