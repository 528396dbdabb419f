// Helpers for drawing. Whatever came from a robot or a user goes in as text, never as markup.

const element = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Unchanged text is left alone, or a screen reader would repeat it and a selection would be lost.
function write(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// Likewise for children, which may have the focus or be in the middle of a click.
function fill(target, content, build) {
  const signature = JSON.stringify(content);
  if (target.signature === signature) return;
  target.signature = signature;
  target.replaceChildren(...build());
}

function showPicture(image, jpeg) {
  image.hidden = !jpeg;
  if (jpeg) image.src = `data:image/jpeg;base64,${jpeg}`;
}

// Milliseconds that a person needs to take in a change. The second half of a double press comes sooner.
const TIME_TO_SEE = 700;

// Something on the page that a press must not act on while it is too new to have been seen.
class Sight {
  note(...content) {
    const signature = JSON.stringify(content);
    if (signature !== this.signature) this.changedAt = performance.now();
    this.signature = signature;
  }

  get isTooNew() {
    return performance.now() - this.changedAt < TIME_TO_SEE;
  }
}
