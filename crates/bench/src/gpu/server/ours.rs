//! A connection as the manual would write it: pooled buffers that order themselves, and `ready`.

use cudarc::driver::{CudaFunction, PushKernelArg};
use device_sync::cuda::{CudaStreamExt, CudaViewExt};
use device_sync::{Device, DeviceBuffer, Error, Graph, HostBuffer, Stream, StreamDataExt};

use super::request::{GRID, KERNELS, Outcome, Queueing, Request, WORDS};
use crate::Result;

pub(super) struct Connection {
    stream: Stream,
    graph: Option<Graph>,
    kernel: CudaFunction,
    input: HostBuffer<u32>,
    output: HostBuffer<u32>,
}

impl Connection {
    pub(super) fn new(
        device: Device,
        kernel: &CudaFunction,
        queueing: Queueing,
    ) -> Result<Box<Self>> {
        let stream = Stream::new(device)?;
        let mut this = Box::new(Self {
            stream: stream.clone(),
            graph: None,
            kernel: kernel.clone(),
            input: HostBuffer::zeroed(device, WORDS)?,
            output: HostBuffer::zeroed(device, WORDS)?,
        });
        if queueing == Queueing::Graph {
            this.graph = Some(Graph::capture(&stream, || this.step().map_err(Error::other))?);
        }
        Ok(this)
    }

    fn step(&mut self) -> Outcome {
        let (stream, native) = (&self.stream, self.stream.to_cudarc()?);
        let mut x = DeviceBuffer::new(stream, WORDS)?;
        stream.copy(&self.input, &mut x)?;
        for _ in 0..KERNELS {
            let mut y = DeviceBuffer::<u32>::new(stream, WORDS)?;
            stream.access((&x, &mut y)).launch(|(x, y)| -> Outcome {
                let (x, mut y) = (x.cuda()?, y.cuda()?);
                // SAFETY: those are the kernel's parameters, and each has a word for each thread.
                unsafe { native.launch_builder(&self.kernel).arg(&x).arg(&mut y).launch(GRID) }?;
                Ok(())
            })??;
            x = y;
        }
        Ok(stream.copy(&x, &mut self.output)?)
    }

    pub(super) async fn serve(mut self: Box<Self>, request: Request) -> Outcome<Box<Self>> {
        request.write(&mut self.input.write()?);
        match &mut self.graph {
            Some(graph) => graph.launch(&self.stream)?,
            None => self.step()?,
        }
        self.output.ready().await?;
        request.check(&self.output.read()?)?;
        Ok(self)
    }
}
