//! The decoder, which is the same for every backend, and the same eagerly and as a graph.

use device_sync::{
    BufferView, BufferViewMut, Device, DeviceBuffer, Graph, HostBuffer, Result, Stream,
    StreamDataExt,
};

use super::model::{self, Layer, Vector, WIDTH};

pub(crate) type Input<'v> = BufferView<'v, f32>;
pub(crate) type Output<'v> = BufferViewMut<'v, f32>;

/// A GPU's versions of [`model::dense`] and [`model::mix`]. Each queues a kernel.
pub(crate) trait Kernels {
    fn dense(&self, matrix: Input<'_>, x: Input<'_>, y: Output<'_>) -> Result<()>;
    fn mix(&self, x: Input<'_>, state: Output<'_>) -> Result<()>;
}

pub(crate) struct Decoder {
    stream: Stream,
    /// Without them, host work does the arithmetic.
    kernels: Option<Box<dyn Kernels>>,
    layers: Vec<[DeviceBuffer<f32>; 2]>,
    state: DeviceBuffer<f32>,
    input: HostBuffer<f32>,
    output: HostBuffer<f32>,
}

impl Decoder {
    pub(crate) fn new(
        device: Device,
        kernels: Option<Box<dyn Kernels>>,
        layers: &[Layer],
    ) -> Result<Self> {
        let stream = Stream::builder(device).name("decode").build()?;
        let upload = |matrix: &[f32]| DeviceBuffer::from_slice(&stream, matrix);
        let layers = layers.iter().map(|[first, second]| Ok([upload(first)?, upload(second)?]));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
            state: DeviceBuffer::zeroed(&stream, WIDTH)?,
            input: HostBuffer::zeroed(device, WIDTH)?,
            output: HostBuffer::zeroed(device, WIDTH)?,
            stream,
            kernels,
        })
    }

    /// Queues one step, from `input` to `output`.
    fn step(&mut self) -> Result<()> {
        let (stream, kernels) = (&self.stream, self.kernels.as_deref());
        let mut x = DeviceBuffer::new(stream, WIDTH)?;
        stream.copy(&self.input, &mut x)?;
        mix(stream, kernels, &x, &mut self.state)?;
        for [first, second] in &self.layers {
            let hidden = dense(stream, kernels, first, &self.state)?;
            let update = dense(stream, kernels, second, &hidden)?;
            mix(stream, kernels, &update, &mut self.state)?;
        }
        stream.copy(&self.state, &mut self.output)
    }

    /// Records one step, and runs nothing. The graph keeps the buffers alive, and has an arena for
    /// the step's temporaries.
    pub(crate) fn capture(&mut self) -> Result<Graph> {
        Graph::capture(&self.stream.clone(), || self.step())
    }

    /// Takes `steps` steps from a state of zeroes, with the graph if there is one.
    pub(crate) fn generate(
        &mut self,
        steps: usize,
        mut graph: Option<&mut Graph>,
    ) -> Result<Vec<Vector>> {
        self.stream.fill(&mut self.state, 0.0)?;
        model::generate(steps, |input| {
            // A graph always uses the same buffers, so new input goes into the old buffer.
            self.input.write()?.copy_from_slice(input);
            match &mut graph {
                Some(graph) => graph.launch(&self.stream)?,
                None => self.step()?,
            }
            let output = self.output.read()?;
            Ok(std::array::from_fn(|at| output[at]))
        })
    }
}

// With `track_caller`, errors and the graph's picture name the line in `step`.
#[track_caller]
fn dense(
    stream: &Stream,
    kernels: Option<&dyn Kernels>,
    matrix: &DeviceBuffer<f32>,
    x: &DeviceBuffer<f32>,
) -> Result<DeviceBuffer<f32>> {
    let mut y = DeviceBuffer::new(stream, WIDTH)?;
    let work = stream.access((matrix, x, &mut y));
    match kernels {
        Some(kernels) => work.launch(|(matrix, x, y)| kernels.dense(matrix, x, y))??,
        None => work.run(|(matrix, x, y)| model::dense(matrix, x, y))?,
    }
    Ok(y)
}

#[track_caller]
fn mix(
    stream: &Stream,
    kernels: Option<&dyn Kernels>,
    x: &DeviceBuffer<f32>,
    state: &mut DeviceBuffer<f32>,
) -> Result<()> {
    let work = stream.access((x, state));
    match kernels {
        Some(kernels) => work.launch(|(x, state)| kernels.mix(x, state))?,
        None => work.run(|(x, state)| model::mix(x, state)),
    }
}
