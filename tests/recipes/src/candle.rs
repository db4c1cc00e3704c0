use candle_core::Tensor;
use device_sync::{Device, Stream, cuda};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// A candle device, and the stream on which all of its work runs.
pub fn open(device: Device) -> Outcome<(candle_core::Device, Stream)> {
    let candle = candle_core::Device::new_cuda_with_stream(device.index())?;
    let stream = cuda::from_cudarc(&candle.as_cuda_device()?.cuda_stream())?;
    Ok((candle, stream))
}

/// Multiplies two tensors of that device, and waits for the product without holding a thread.
pub async fn multiply(stream: &Stream, a: &Tensor, b: &Tensor) -> Outcome<Tensor> {
    let product = a.matmul(b)?;
    let done = stream.mark()?;
    done.await?;
    Ok(product)
}
