// Marks the word being spoken, on a copy of the text that lies behind the text box.

import { byId } from "./dom.js";

const [box, copy] = [byId("text"), byId("text-copy")];
let marked;

/** `position` is the playhead's place in the take's audio, if it is playing. */
export function markWord(take, position) {
  const isCurrent = position !== undefined && take.text === box.value;
  const word = isCurrent ? take.words.findLast(({ start }) => start <= position) : undefined;
  if (word === marked) return;
  marked = word;
  if (!word) return copy.replaceChildren();

  const characters = [...take.text]; // the server counts code points
  const part = (from, to) => characters.slice(from, to).join("");
  const mark = document.createElement("mark");
  mark.textContent = part(word.text_start, word.text_end);
  // A text box has a line after a last line break, and other elements do not.
  copy.replaceChildren(part(0, word.text_start), mark, `${part(word.text_end)}\n`);
  const top = mark.offsetTop - box.scrollTop;
  if (top < 0 || top + mark.offsetHeight > box.clientHeight) box.scrollTop = mark.offsetTop;
  copy.scrollTop = box.scrollTop;
}

box.onscroll = () => (copy.scrollTop = box.scrollTop);
