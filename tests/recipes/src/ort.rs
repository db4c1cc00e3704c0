use device_sync::cuda::CudaStreamExt;
use device_sync::{DeviceBuffer, Stream, StreamDataExt};
use ort::environment::Environment;
use ort::memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType};
use ort::session::Session;
use ort::value::{Shape, TensorRefMut};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// A model that runs on one of our streams. Fields drop in order, so the session goes first.
pub struct Model {
    session: Session,
    stream: Stream,
}

impl Model {
    pub fn load(environment: &Environment, path: &str, stream: Stream) -> Outcome<Self> {
        let cuda = ort::ep::CUDA::default().with_device_id(stream.device().index().try_into()?);
        // SAFETY: the stream outlives the session, and no value of the session leaves `Model`.
        let cuda = unsafe { cuda.with_compute_stream(stream.cuda_stream()?.cast()) };
        let session = Session::builder(environment)?
            .with_execution_providers([cuda.build().error_on_failure()])?
            .commit_from_file(path)?;
        Ok(Self { session, stream })
    }

    /// Runs the model on one row, after whichever stream last wrote it.
    pub fn run(&mut self, row: &DeviceBuffer<f32>) -> Outcome<Vec<f32>> {
        let (gpu, index) = (AllocationDevice::CUDA, self.stream.device().index().try_into()?);
        let place = MemoryInfo::new(gpu, index, AllocatorType::Device, MemoryType::Default)?;
        self.stream.access(row).launch(|row| {
            let (start, shape) = (row.as_ptr()?.cast_mut(), Shape::new([1, row.len().try_into()?]));
            // SAFETY: the row is on that device and has that shape, and a model only reads inputs.
            let input = unsafe { TensorRefMut::<f32>::from_raw(place, start.cast(), shape) }?;
            let outputs = self.session.run(ort::inputs![input])?;
            Ok(outputs[0].try_extract_tensor::<f32>()?.1.to_vec())
        })?
    }
}
