// The files in a folder beside the page. They are scripts, since a page from a disk may load those but read no file.

const arrivedBlocks = new Map();
globalThis.somatlasBlock = (name, block) => arrivedBlocks.set(name, block);

/** Unpack file `i` of the `folder`. The `key` tells this page's files from those that another run has left. */
async function loadSideFile({ folder, key }, i) {
  const file = `${folder}/${i}.js`;
  const script = element("script", { src: `${encodeURIComponent(folder)}/${i}.js` });
  const isLoaded = await new Promise((settle) => {
    script.onload = () => settle(true);
    script.onerror = () => settle(false);
    document.head.append(script);
  });
  script.remove();
  const block = arrivedBlocks.get(`${key}-${i}`);
  arrivedBlocks.delete(`${key}-${i}`);
  if (block) return unpack(block);
  throw new SideFileError(
    isLoaded
      ? `The file ${file} belongs to another page, or is damaged. Run the command again.`
      : `This needs the file ${file}, which is missing. Keep the folder ${folder} beside the page.`,
  );
}

class SideFileError extends Error {}
