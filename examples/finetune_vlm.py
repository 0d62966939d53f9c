"""Fine-tuning a vision-language model for a few steps: python -m examples.finetune_vlm [FOLDER]

It is an ordinary transformers program with one more line, `fuse_processor`, which lets it pass files as they are.
"""

from typing import Any

import torch
import transformers

from gpuvision.transforms import v2

from .photos import Photos

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def conversation(file: Any, answer: str) -> list[dict[str, Any]]:
    question = [{"type": "image", "image": file}, {"type": "text", "text": "What is this?"}]
    return [{"role": "user", "content": question}, {"role": "assistant", "content": [{"type": "text", "text": answer}]}]


def load_model() -> Any:
    return transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)


def finetune(model: Any, photos: Photos, steps: int = 8, batch_size: int = 2) -> list[float]:
    transformers.set_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = model.to(device).train()
    # Training only the last layers, on one tile for each photo, keeps this quick without a GPU.
    model.requires_grad_(False)
    trained = model.model.text_model.layers[-6:].requires_grad_(True)
    processor = transformers.AutoProcessor.from_pretrained(MODEL, size={"longest_edge": 512}, do_image_splitting=False)
    processor = v2.fuse_processor(processor, device=device)

    def collate(samples: list[tuple[Any, int]]) -> Any:
        conversations = [conversation(file, photos.classes[label]) for file, label in samples]
        batch = processor.apply_chat_template(
            conversations, tokenize=True, return_dict=True, return_tensors="pt", processor_kwargs={"padding": True}
        )
        is_text = (batch["input_ids"] != processor.image_token_id) & batch["attention_mask"].bool()
        batch["labels"] = batch["input_ids"].where(is_text, -100)
        return batch.to(device)

    loader = torch.utils.data.DataLoader(photos.samples, batch_size, shuffle=True, collate_fn=collate)
    optimizer, losses = torch.optim.AdamW(trained.parameters(), lr=3e-4), []
    for _, batch in zip(range(steps), loader, strict=False):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    print("losses:", *(f"{loss:.3f}" for loss in finetune(load_model(), Photos.from_command_line())))
