"""Labels and annotations as tags, so that one policy serves hosts and workloads."""

from gpu_warden.core.parsing import suggest
from gpu_warden.core.tags import HOURS, IDLE_AFTER, MAX_RUNTIME, OWNER, ROLE, SNOOZE_UNTIL, Tags

from .switch import NOTE

TAG_OF = {tag.replace(":", "/"): tag for tag in (OWNER, IDLE_AFTER, HOURS, SNOOZE_UNTIL, MAX_RUNTIME)}


def own_tags(labels: Tags, annotations: Tags) -> Tags:
    """Our annotations, also if they were written as labels. A misspelt key is kept, to be reported."""
    tags = {tag: labels[key] for key, tag in TAG_OF.items() if key in labels}
    for key, text in annotations.items():
        if key == ROLE:  # it must not opt in, since the cluster checks the label
            tags[f"{ROLE} (as an annotation)"] = text
        elif key != NOTE and key.lower().startswith("gpu") and "arden" in key.lower():
            tags[TAG_OF.get(key, key)] = text
    return tags


def for_policy(tags: Tags) -> Tags:
    return {key: text for key, text in tags.items() if key not in TAG_OF}


def unknown_keys(tags: Tags) -> str:
    """Some of a host's tags mean nothing here."""
    keys = (key for key in sorted(tags) if key.startswith(f"{ROLE}/") and key not in TAG_OF)
    return " ".join(f'"{key}" is not an annotation that gpu-warden knows{suggest(key, TAG_OF)}.' for key in keys)


def in_kubernetes_words(text: str) -> str:
    """For what was written about tags."""
    text = text.replace(f"tag {ROLE}:", f"annotation {ROLE}/").replace(f"tag {ROLE}", f"label {ROLE}")
    return text.replace("tag key", "key").replace(f"{ROLE}:", f"{ROLE}/")
