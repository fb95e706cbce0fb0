// Drives one page of headless Chromium: node browser.mjs CHROMIUM FLAG...
// Each line of standard input is [action, ...arguments], and is answered with a line of JSON.
import { createInterface } from 'node:readline';
import { chromium } from 'playwright-core';

const [executablePath, ...args] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage();
let faults = [];
page.on('pageerror', (error) => faults.push(error.message));
page.on('console', (line) => {
  if (line.text().includes('Content Security Policy')) faults.push(line.text());
});

const actions = {
  async open(address, width) {
    faults = [];
    await page.setViewportSize({ width, height: 720 });
    await page.goto(address);
  },
  faults: () => faults,
  evaluate: (expression) => page.evaluate(expression),
  texts: (selector) => page.locator(selector).allTextContents(),
  waitFor: (selector) => page.locator(selector).first().waitFor({ state: 'attached', timeout: 60000 }),
  click: (selector) => page.click(selector),
  // A key is held down by "+Shift", and let go by "-Shift".
  async keys(...keys) {
    for (const key of keys) {
      const [, sign, name] = key.match(/([+-]?)(.+)/);
      await page.keyboard[{ '+': 'down', '-': 'up', '': 'press' }[sign]](name);
    }
  },
  async pick(selector, path) {
    const [chooser] = await Promise.all([page.waitForEvent('filechooser'), page.press(selector, 'Enter')]);
    await chooser.setFiles(path);
  },
  // A stroke is a list of points, as shares of the element's width and height.
  async draw(selector, strokes) {
    const box = await page.locator(selector).boundingBox();
    const moveTo = ([x, y]) => page.mouse.move(box.x + x * box.width, box.y + y * box.height);
    for (const [first, ...rest] of strokes) {
      await moveTo(first);
      await page.mouse.down();
      for (const point of rest) await moveTo(point);
      await page.mouse.up();
    }
  },
  // `how` is "drop" or "paste".
  hand: (how, name, base64) =>
    page.evaluate(([how, name, base64]) => {
      const data = new DataTransfer();
      data.items.add(new File([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))], name));
      const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
      document.body.dispatchEvent(new (how === 'drop' ? DragEvent : ClipboardEvent)(how, options));
    }, [how, name, base64]),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, ...given] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: (await actions[action](...given)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.message, faults }));
  }
}
await browser.close();
