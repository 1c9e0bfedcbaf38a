use saltus::typed::{Const, Dyn, Tensor, Window};

fn main() {
    let images = Tensor::<_>::zeros((Dyn(1), Const::<3>, Dyn(8)));
    let filters = Tensor::<_>::zeros((Const::<8>, Const::<4>, Const::<3>));
    let _ = images.conv(&filters, None, Window::default());
}
