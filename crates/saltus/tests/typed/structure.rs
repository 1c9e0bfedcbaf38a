//! Views, assignment, variable lengths and truth values.

use saltus::typed::{Const, Dyn, PadMode, Rank2, Tensor};

use crate::refusal;

#[test]
fn rows_are_packed_and_unpacked() {
    let rows = [[1, 2], [3, 4], [5, 6]].map(Tensor::from);
    let packed: Tensor<(Dyn, Const<2>), i32> = Tensor::pack(&rows).unwrap();
    assert_eq!(packed.unpack(), rows);
    assert!(packed.unpack().iter().all(|row| row.untyped().shares_storage(packed.untyped())));
    assert_eq!(Tensor::pack(&packed.t().unpack()).unwrap().to_vec(), [1, 3, 5, 2, 4, 6]);
    assert_eq!(Tensor::stack::<1>(&rows).unwrap(), packed.t());
    assert_eq!(Tensor::pack(&rows[..0]).unwrap().sizes(), [0, 2]);
    assert_eq!(Tensor::pack(&[Tensor::scalar("a".to_string())]).unwrap().to_vec(), ["a"]);
    let ragged = [vec![1], vec![2, 3]].map(Tensor::from);
    assert_eq!(refusal(Tensor::pack(&ragged)), "pack: shapes [1] and [2] differ");
}

#[test]
fn a_filtered_tensor_takes_a_constant_length_or_comes_back() {
    let x = Tensor::from([[1, 2], [3, 4], [5, 6]]);
    assert_eq!(x.filter(&Tensor::from([false; 3])).unwrap().sizes(), [0, 2]);
    assert_eq!(x.t().filter(&Tensor::from([false, true])).unwrap().to_vec(), [2, 4, 6]);
    let kept = x.filter(&Tensor::from([true, false, true])).unwrap();
    let fixed = kept.clone().into_len::<3>().unwrap_err().into_len::<2>().unwrap();
    assert!(fixed.untyped().shares_storage(kept.untyped()) && fixed.to_vec() == [1, 2, 5, 6]);
}

#[test]
fn views_share_storage() {
    let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    let parts = x.split::<1>(&[1, 2]).unwrap();
    let views: [saltus::Tensor; 5] = [
        x.t().into(),
        x.flatten().into(),
        x.slice([1..2, 0..2]).unwrap().into(),
        x.expand([2, 2, 3]).unwrap().into(),
        parts[1].clone().into(),
    ];
    assert!(views.iter().all(|view| view.shares_storage(x.untyped())));
    assert_eq!((parts[1].get([1, 0]), parts[1].get([0, 2]), parts[1].as_slice()), (Some(5), None, None));
    assert_eq!(Tensor::concat_all::<1>(&parts).unwrap(), x);
    assert_eq!(x.pad_with::<1>(1, 0, PadMode::Reflect).unwrap().to_vec(), [2, 1, 2, 3, 5, 4, 5, 6]);
    assert!(x.split::<1>(&[usize::MAX, 4]).is_err() && x.at::<0>(2).is_err());
    assert_eq!(refusal(x.slice((..1, 2..4))), "slice: 2..4 is out of range for axis 1 of [2, 3]");
    assert!(x.slice((3.., ..)).is_err() && x.narrow::<0, _>(usize::MAX, Dyn(2)).is_err());
}

#[test]
fn assignment_changes_no_other_tensor() {
    let x = Tensor::from([[1, 2], [3, 4]]);
    let mut y = x.clone();
    y.slice_assign((..1, ..), x.at::<1>(1).unwrap()).unwrap();
    y.slice_assign((.., ..), y.t()).unwrap();
    assert_eq!((x.to_vec(), y.to_vec()), (vec![1, 2, 3, 4], vec![2, 3, 4, 4]));
    assert!(y.slice_assign((..1, ..), &x).is_err());

    let mut repeated = Tensor::scalar(0).expand([2, 2]).unwrap();
    repeated.slice_assign([0..1, 0..1], 9).unwrap();
    let mut written = repeated.clone();
    written.as_mut_slice()[3] = 7;
    assert_eq!((repeated.to_vec(), written.to_vec()), (vec![9, 0, 0, 0], vec![9, 0, 0, 7]));
}

#[test]
fn truth_values() {
    let (a, b) = (Tensor::from([false, false, true, true]), Tensor::from([false, true, false, true]));
    let bits = |mask: Tensor<(Const<4>,), bool>| mask.cast::<u8>().to_vec();
    assert_eq!([&a & &b, &a | &b, &a ^ &b, !&a].map(bits), [[0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]]);
    assert_eq!([a.equal(&b), a.equal(false), a.not_equal(&b)].map(bits), [[1, 0, 0, 1], [1, 1, 0, 0], [0, 1, 1, 0]]);
    let square = b.reshape((Const::<2>, Const::<2>)).unwrap();
    assert_eq!(
        (square.any_along::<0>().to_vec(), square.all_along::<1>().to_vec()),
        (vec![false, true], vec![false; 2])
    );
    assert_eq!(square.argwhere().unwrap(), Tensor::from([[0, 1], [1, 1]]));
    assert_eq!(a.concat::<0, Const<8>, _>(&b).unwrap().cast::<f32>().sum_all().item(), 4.0);
    let none = Tensor::<Rank2, bool>::empty([0, 3]);
    assert!(none.all() && !none.any() && a.any() && !a.all());
}

#[test]
fn untyped_tensors_are_checked() {
    let untyped = saltus::Tensor::from(Tensor::from([[1f32, 2.0]]));
    assert_eq!(
        refusal(Tensor::<(Dyn, Const<3>)>::try_from(untyped.clone())),
        "expected float32[?, 3], got float32[1, 2]"
    );
    assert!(
        Tensor::<Rank2, f64>::try_from(untyped.clone()).is_err()
            && Tensor::<(Dyn,)>::try_from(untyped.clone()).is_err()
    );
    let typed = Tensor::<Rank2>::try_from(untyped.clone()).unwrap();
    assert!(typed.untyped().shares_storage(&untyped));
    assert_eq!(format!("{typed:?}"), "float32[1, 2] on cpu\n[[1. 2.]]");
}
