"""Chains for classification and for learning without labels."""

from collections.abc import Sequence

from ..transforms import v2

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def normalized(mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> list[v2.Transform]:
    return [v2.ToDtype("float32", scale=True), v2.Normalize(mean, std)]


def imagenet_train(size: int = 224) -> v2.Compose:
    """Return the usual ImageNet training pipeline: a random resized crop, a random flip, and normalization.

    Args:
        size: the side of the square result, in pixels.

    Examples:
        >>> from gpuvision import io, recipes
        >>> images = recipes.imagenet_train().batch(io.EncodedBatch(["cat.jpg", "dog.jpg"]), layout="CHW")
        >>> images.shape, images.dtype.name
        ((2, 3, 224, 224), 'float32')
    """
    return v2.Compose([v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), *normalized()])


def imagenet_eval(size: int = 224, resize: int | None = None) -> v2.Compose:
    """Return the usual ImageNet evaluation pipeline: resize, crop the middle, and normalize.

    Args:
        size: the side of the square result, in pixels.
        resize: the length of the shorter side before the crop. By default the crop is 7/8 of it.
    """
    return v2.Compose([v2.Resize(resize or size * 8 // 7), v2.CenterCrop(size), *normalized()])


def imagenet_modern(size: int = 176) -> v2.Compose:
    """Return the training pipeline of torchvision's V2 weights, with TrivialAugment and random erasing.

    Follow it with `modern_mixing`, and evaluate with `imagenet_eval(resize=232)`.

    Args:
        size: the side of the square result, in pixels.
    """
    geometry = [v2.RandomResizedCrop(size), v2.RandomHorizontalFlip()]
    return v2.Compose(
        [*geometry, v2.TrivialAugmentWide(interpolation="bilinear"), *normalized(), v2.RandomErasing(0.1)]
    )


def modern_mixing(num_classes: int, label_smoothing: float = 0.0) -> v2.RandomChoice:
    """Return a transform that applies MixUp or CutMix to a batch's (images, labels).

    Args:
        num_classes: the number of classes.
        label_smoothing: the share of the weight that is spread over all classes.
    """
    mixup = v2.MixUp(alpha=0.2, num_classes=num_classes, label_smoothing=label_smoothing)
    return v2.RandomChoice([mixup, v2.CutMix(alpha=1.0, num_classes=num_classes, label_smoothing=label_smoothing)])


def big_vision_vit(size: int = 224) -> v2.Compose:
    """Return big_vision's training pipeline for a plain ViT, with values from -1 to 1.

    It uses v2's RandAugment, whose magnitudes run to 30 and not to 10.

    Args:
        size: the side of the square result, in pixels.
    """
    crop = v2.RandomResizedCrop(size, (0.05, 1.0), (0.75, 1.33), antialias=False)
    augment = v2.RandAugment(2, magnitude=10, fill=128)
    return v2.Compose([crop, v2.RandomHorizontalFlip(), augment, *normalized([0.5], [0.5])])


def simclr(size: int = 224, views: int = 2) -> v2.MultiView:
    """Return SimCLR's training pipeline, normalized with ImageNet's statistics as PyTorch's ports are.

    Args:
        size: the side of the square result, in pixels.
        views: the number of views of each image.
    """
    view = v2.Compose(
        [
            v2.RandomResizedCrop(size, interpolation="bicubic"),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(size // 10 | 1)], p=0.5),
            *normalized(),
        ]
    )
    return v2.MultiView([view] * views)


def dino(global_size: int = 224, local_size: int = 96, local_views: int = 8) -> v2.MultiView:
    """Return DINOv2's training pipeline, which makes two global views and then the local ones.

    Args:
        global_size: the side of a global view.
        local_size: the side of a local view.
        local_views: the number of local views.
    """

    def view(size: int, area: tuple[float, float], blur: float, solarize: float = 0.0) -> v2.Compose:
        return v2.Compose(
            [
                v2.RandomResizedCrop(size, area, interpolation="bicubic"),
                v2.RandomHorizontalFlip(),
                v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(9)], p=blur),
                v2.RandomSolarize(128, p=solarize),
                *normalized(),
            ]
        )

    wide = [view(global_size, (0.32, 1.0), blur=1.0), view(global_size, (0.32, 1.0), blur=0.1, solarize=0.2)]
    return v2.MultiView(wide + [view(local_size, (0.05, 0.32), blur=0.5)] * local_views)


def clip(size: int = 224, train: bool = False) -> v2.Compose:
    """Return CLIP's preprocessing.

    Args:
        size: the side of the square result, in pixels.
        train: whether to use open_clip's mild random crop instead of the centre crop.
    """
    crop = v2.RandomResizedCrop(size, (0.9, 1.0), interpolation="bicubic")
    geometry = [crop] if train else [v2.Resize(size, "bicubic"), v2.CenterCrop(size)]
    return v2.Compose([v2.RGB(), *geometry, *normalized(CLIP_MEAN, CLIP_STD)])
